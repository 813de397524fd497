"""`asrkit tune`, on a model of phones whose homophones only a language model can tell apart."""

import json
import re
import shutil

import pytest
import soundfile

import asrkit
from asrkit._searching.transcriber import AsrTranscriber
from asrkit.cli import _asrkit, _trainer
from support.tones import SETTINGS, write_tones

LEXICON = "doe D\ndough D\nre R\nmi M\nfa F\n"


def spelled(text):
    return re.sub(r"\bdo\b", "doe", text.replace("fa do", "fa dough"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tones")
    for seed, split in enumerate(("train", "dev", "test")):
        write_tones(folder / "corpus", split, 60, seed, spelled)
    (folder / "lexicon.txt").write_text(LEXICON)
    lexicon = f"input.tokenizer:Lexicon;input.tokenizer.path:{folder / 'lexicon.txt'}"
    override = f"{SETTINGS};{lexicon};task.encoder:support.own_recipes.StreamingProjection"
    flags = [f"--data_dir={folder / 'corpus'}", f"--model_params_override={override}"]
    assert not _trainer.main(
        ["--model=support.own_recipes.Tiny", f"--logdir={folder / 'run'}", *flags]
    )
    assert not _asrkit.main(["lm", str(folder / "corpus/train.jsonl"), f"--out={folder / 'lm'}"])
    return folder


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained / "lm", "lm.arpa")
    return shutil.copytree(trained / "run", tmp_path / "run")


@pytest.fixture
def clip(trained):
    """A Test clip with the rarer homophone, and its text."""
    rows = map(json.loads, (trained / "corpus/test.jsonl").read_text().splitlines())
    row = next(each for each in rows if "dough" in each["text"])
    return trained / "corpus" / row["audio_filepath"], row["text"]


def test_the_result_is_kept_for_transcribe_load_and_a_bundle(run, clip, cli, monkeypatch):
    audio, text = clip
    plain = text.replace("dough", "doe")
    cli("transcribe", f"--model={run}", "--out=untuned.txt", audio)
    assert (run.parent / "untuned.txt").read_text().strip() == plain
    encoded, outputs = [], AsrTranscriber.model_outputs
    monkeypatch.setattr(
        AsrTranscriber, "model_outputs", lambda *each: encoded.append(1) or outputs(*each)
    )

    result = cli("tune", f"--model={run}", "--lm=lm.arpa")

    without, before, after = map(float, re.findall(r"([\d.]+)%", result.out))
    assert after <= before
    assert after < without
    assert len(encoded) == 60
    assert result.err.count("WER") > 10
    cli("transcribe", f"--model={run}", "--out=untuned.txt", audio, status=2)  # Not carried on.
    monkeypatch.chdir("/")
    assert cli("transcribe", f"--model={run}", audio).out.strip() == text
    for off in ("--lm_weight=0", "--beam_size=1"):
        assert cli("transcribe", f"--model={run}", off, audio).out.strip() == plain
    cli("export", f"--model={run}", "--format=bundle", f"--out={run.parent / 'bundle'}")
    assert (
        "lexicon"
        in cli(
            "export",
            f"--model={run}",
            "--format=saved_model",
            f"--out={run.parent / 'x'}",
            status=2,
        ).err
    )

    (run.parent / "lm.arpa").unlink()
    recognizer = asrkit.load(run.parent / "bundle")
    for found in (recognizer.recognize(audio), recognizer.align(audio, text)):
        assert [each.word for each in found.words] == text.split()
        assert [each.start for each in found.words] == pytest.approx(
            [0.09 * n + 0.01 for n in range(len(found.words))], abs=0.04
        )
    assert "lm.arpa, which is gone" in cli("transcribe", f"--model={run}", audio, status=2).err


def test_a_stream_chooses_its_homophones_as_it_goes(run, clip):
    audio, text = clip
    stream = asrkit.load(run, lm="lm.arpa").stream()
    partial = [stream.accept(samples) for samples in soundfile.blocks(audio, 800)]
    assert stream.finish().text == text
    assert any("dough" in each for each in partial)
    assert len(set(partial)) >= len(text.split())


def test_given_settings_stay_and_a_corpus_gives_its_dev_split(trained, run, cli):
    flags = ["--lm=lm.arpa", "--word_bonus=0.25", "--beam_size=5", trained / "corpus"]
    assert "Tuning on 60 of 60" in cli("tune", f"--model={run}", *flags).err
    (kept,) = json.loads((run / "control/search.json").read_text())["tasks"].values()
    assert (kept["word_bonus"], kept["beam_size"]) == (0.25, 5)


def test_a_language_model_that_does_not_help_is_not_kept(run, cli):
    (run.parent / "other.txt").write_text("re mi\nmi re\n")
    cli("lm", "other.txt", "--out=other.arpa")
    assert "does not help" in cli("tune", f"--model={run}", "--lm=other.arpa", "--seconds=5").out
    assert not (run / "control/search.json").exists()


def test_mistakes(run, clip, cli):
    assert "give one with --lm" in cli("tune", f"--model={run}", status=2).err
    (run / "decoder_dev/about.json").unlink()
    assert "no record of a Dev" in cli("tune", f"--model={run}", "--lm=lm.arpa", status=2).err
    for content, message in (("[]", "damaged"), ('{"version": 2}', "version 2")):
        (run / "control/search.json").write_text(content)
        assert message in cli("transcribe", f"--model={run}", clip[0], status=2).err
