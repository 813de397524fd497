"""custom.Parakeet and custom.Whisper, on tiny random checkpoints."""

import json

import numpy as np
import pytest
import soundfile

import asrkit
from asrkit._pretrained.find import find_source
from asrkit._store.logdir import Logdir
from asrkit.core._vocabulary import UNKNOWN
from asrkit.runner.train._first_pass import FirstPass
from support import parakeet_models, whisper_models
from support.corpora import metrics, noise

SHORT = "train.max_steps:4;train.summary_interval_steps:1;input.batch_seconds:3"


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    top = tmp_path_factory.mktemp("bases")
    return {
        "Parakeet": parakeet_models.write(top / "parakeet", "tdt"),
        "Whisper": whisper_models.write(top / "whisper"),
    }


@pytest.fixture
def tune(trainer, bases, tmp_path):
    """Runs a recipe on twelve clips of noise, which have these texts and columns in turn."""

    def run(recipe, name, texts, keys="", *flags, status=0, seconds=(0.5, 0.7), **columns):
        rows = []
        for number in range(12):
            length = seconds[number % len(seconds)] + number / 100
            soundfile.write(file := tmp_path / f"{number}.wav", noise(length, number), 16000)
            own = {key: x[number % len(x)] for key, x in {"text": texts, **columns}.items()}
            rows.append(json.dumps({"audio_filepath": str(file), **own}))
        (manifest := tmp_path / f"{name}.jsonl").write_text("\n".join(rows))
        overrides = (f"train.init_from:{bases[recipe]};{SHORT}", keys)
        where = (f"--data_dir={manifest}", f"--logdir={tmp_path / name}")
        flags += tuple(f"--model_params_override={each}" for each in overrides)
        return trainer(f"--model=custom.{recipe}", *where, *flags, status=status)

    return run


def losses(logdir):
    return [line["loss"] for line in metrics(logdir)]


def test_cached_blocks_train_as_computed_ones_do_and_resume_exactly(tune, tmp_path, monkeypatch):
    texts, job = ["a ten", "in a rest"], "--job=trainer"
    keys = "task.encoder.dropout:0;train.freeze:('encoder.subsampling.*','encoder.blocks.0.*')"
    keys += ";train.lora.alpha:8"
    tune("Parakeet", "plain", texts, f"{keys};train.cache_gigabytes:0", job)
    keys += ";train.cache_gigabytes:1"
    log = tune("Parakeet", "cached", texts, keys, job).err
    assert "first 1 blocks are frozen, and run only once" in log
    assert "saves nothing" not in log
    assert not list((tmp_path / "cached/first_pass").glob("frames*"))
    np.testing.assert_allclose(losses(tmp_path / "cached"), losses(tmp_path / "plain"), rtol=2e-3)

    # Its frames are gone when it is extended, and the model that resumes is no longer the base.
    tune("Parakeet", "resumed", texts, f"{keys};train.max_steps:2", job)
    tune("Parakeet", "resumed", texts, keys, job)
    ends = (Logdir(tmp_path / run).checkpoints.read(4) for run in ("cached", "resumed"))
    np.testing.assert_equal(*ends)
    monkeypatch.setattr(FirstPass, "compute", None)
    assert "saved already" in tune("Parakeet", "resumed", texts, keys, job).err


def test_a_new_alphabet_extends_the_tokens_and_leaves_the_starting_model_as_it_was(
    tune, bases, cli, tmp_path
):
    texts = ["سلام دنیا", "a سلام", "ten دنیا."]
    result = tune("Parakeet", "run", texts, "train.max_steps:2")
    assert "found nothing better" in result.out
    base, tuned = (
        asrkit.load(each, guards=False) for each in (bases["Parakeet"], tmp_path / "run")
    )
    clip = parakeet_models.clips()[0]
    assert tuned.transcribe(clip, 16000) == base.transcribe(clip, 16000) != ""

    cli(
        "export", f"--model={tmp_path / 'run'}", "--format=huggingface", f"--out={tmp_path / 'out'}"
    )
    old, new, exported = (
        source.params().input.Instantiate(source.assets()).make_vocabulary()
        for source in map(
            find_source, map(str, (bases["Parakeet"], tmp_path / "run", tmp_path / "out"))
        )
    )
    assert new.encode("a tin") == old.encode("a tin")
    for text in texts:
        assert UNKNOWN not in new.encode(text)
        assert new.decode(new.encode(text)) == text
        assert exported.encode(text) == new.encode(text)
    assert len(new.encode("سلام")) == 1


def test_whisper_takes_its_language_from_a_column_and_keeps_its_others(tune, tmp_path):
    result = tune(
        "Whisper", "run", ["THE CAT", "A HAT"], seconds=(0.4, 0.6, 0.5, 0.4, 2.5), locale=["fa"]
    )
    assert "input.language : 'fa'" in result.err
    assert "take the starting model's style" in result.err
    assert "Dev WER" in result.out
    assert "too long" in (tmp_path / "run/train/skipped.txt").read_text()
    clip = whisper_models.clips()[1]
    for given, expected in ({}, "fa"), ({"language": "fr"}, "fr"):
        model = asrkit.load(tmp_path / "run", guards=False, **given)
        assert model.recognize(clip, 16000).language == expected


def test_whisper_learns_several_languages_and_lists_a_row_in_another(tune, tmp_path):
    languages = ["fa", "French", "fr", "fa", "fr", "de"]
    texts = ["The cat.", "A hat!", "The hat.", "IN AN AT IT"]  # The last is from another corpus.
    log = tune("Whisper", "run", texts, "", "--job=trainer", language=languages).err
    assert "'IN AN AT IT' becomes" in log
    assert len(losses(tmp_path / "run")) == 4
    assert "is 'de', which is not a language" in (tmp_path / "run/train/skipped.txt").read_text()


def test_a_base_of_the_other_family_is_refused(tune, bases):
    result = tune("Parakeet", "run", ["a"], f"train.init_from:{bases['Whisper']}", status=2)
    assert "has a WhisperEncoder, and this recipe is for a FastConformer" in result.err
