"""Hugging Face's wav2vec2 checkpoints: loading them, and starting from them."""

import functools
import json
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import soundfile

import asrkit
from asrkit._pretrained import importer
from asrkit._pretrained.find import find_source
from asrkit._store.logdir import Logdir
from support import hub_models
from support.corpora import ROOT
from support.hub_models import AUDIO, BASE, LAYOUTS

EXAMPLE = ROOT / "examples/digits.flac"


def tokens_of(model):
    return json.loads(find_source(str(model)).assets()["tokens.json"])["tokens"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_logits_of_transformers_beside_a_longer_clip(tmp_path, layout):
    """`make check-pretrained` holds that file to transformers."""
    expected = json.loads((ROOT / "tests/golden/wav2vec2_logits.json").read_text())[layout]
    found = hub_models.logits(hub_models.write(tmp_path / "m", layout), [AUDIO, np.tile(AUDIO, 3)])
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


def test_the_base_model_gives_the_reference_logits_and_transcripts(real_data, cli, monkeypatch):
    reference, corpus = real_data("../reference/wav2vec2-base-960h"), real_data("LibriSpeech")
    source = find_source(BASE)
    model = source.model(source.params())
    monkeypatch.setattr(type(source), "model", lambda *_: model)  # Loading is most of the cost.
    files = sorted(reference.glob("*.logits.npy"))
    clips = [next(corpus.rglob(f"{file.name.split('.')[0]}.flac")) for file in files]
    found = hub_models.logits(BASE, [soundfile.read(each, dtype="float32")[0] for each in clips])
    assert len(files) == 2
    for ours, file in zip(found, files, strict=True):
        np.testing.assert_allclose(ours, np.load(file).squeeze(), atol=1e-2)

    lines = (reference / "an4_test.txt").read_text().splitlines()[:8]
    clips = [next(real_data("an4").rglob(f"{line.split()[0]}.wav")) for line in lines]
    assert cli("transcribe", f"--model={BASE}", "--format=kaldi", *clips).out.splitlines() == lines


def test_it_needs_neither_pytorch_nor_transformers(tmp_path):
    assert asrkit.load(hub_models.write(tmp_path / "m")).transcribe(EXAMPLE)
    assert not {"torch", "transformers"} & sys.modules.keys()


def test_a_new_family_is_one_subclass(cli, tmp_path, monkeypatch):
    folder = hub_models.write(tmp_path / "m")
    theirs = find_source(str(folder))
    monkeypatch.setattr(importer, "_IMPORTERS", dict(importer._IMPORTERS))

    class Parrot(importer.Importer):
        model_types = ("parrot",)
        params, assets = staticmethod(theirs.params), staticmethod(theirs.assets)

        def weights(self):
            always = 100 * np.eye(len(hub_models.VOCABULARY), dtype="f4")[self.config["token"]]
            return iter((dict(theirs.weights()) | {"heads.ctc.output.bias": always}).items())

    (tmp_path / "config.json").write_text('{"model_type": "parrot", "token": 3}')
    assert cli("transcribe", f"--model={tmp_path}", EXAMPLE).out == "T\n"


def test_shards_of_16_bit_floats_load(tmp_path):
    folder = hub_models.write(tmp_path / "m")
    (whole,) = hub_models.logits(folder, [AUDIO])
    tensors = list(safetensors.numpy.load_file(folder / "model.safetensors").items())
    (folder / "model.safetensors").unlink()
    index = {}
    for number, dtype in enumerate([np.float16, ml_dtypes.bfloat16]):
        shard = {name: each.astype(dtype) for name, each in tensors[number::2]}
        safetensors.numpy.save_file(shard, folder / f"{number}.safetensors")
        index |= dict.fromkeys(shard, f"{number}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    np.testing.assert_allclose(hub_models.logits(folder, [AUDIO])[0], whole, atol=0.05)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "hubert", "architectures": ["HubertForCTC"]}, "type hubert (HubertForCTC)"),
        ({"model_type": "wav2vec2-conformer"}, "position_embeddings_type 'relative'"),
        ({"add_adapter": True}, "add_adapter"),
        ({"hidden_act": "relu"}, "activation must be"),
        ({"hidden_size": "wide"}, "dim must be"),
        ({"num_hidden_layers": 3}, "no tensor 'encoder.layers.2"),
        ({"intermediate_size": 13}, "of shape (8, 13)"),
        ({"architectures": ["Wav2Vec2ForPreTraining"]}, "no CTC head"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(cli, tmp_path, changes, message):
    folder = hub_models.write(tmp_path / "m", **changes)
    assert message in cli("transcribe", f"--model={folder}", EXAMPLE, status=2).err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.safetensors", None, "does not read pytorch_model.bin"),
        ("model.safetensors", "cut short", "model.safetensors is damaged"),
        ("config.json", "[", "config.json is damaged"),
        ("vocab.json", None, "no vocab.json"),
        ("vocab.json", '{"eng": {"a": 0}}', "no vocab.json with a number"),
    ],
)
def test_a_missing_or_damaged_file_is_named(cli, tmp_path, name, content, message):
    file = hub_models.write(tmp_path / "m") / name
    file.unlink() if content is None else file.write_text(content)
    assert message in cli("transcribe", f"--model={file.parent}", EXAMPLE, status=2).err


def test_a_name_that_cannot_be_fetched(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    log = cli("transcribe", "--model=nobody/nothing", EXAMPLE, status=2).err
    assert "error: there is no folder nobody/nothing, and Hugging Face" in log
    assert "offline" in log


@pytest.fixture
def tune(trainer, tmp_path):
    return functools.partial(hub_models.fine_tune, trainer, tmp_path)


def test_the_head_learns_first_then_the_blocks_and_never_the_feature_encoder(tune, tmp_path):
    folder = hub_models.write(tmp_path / "m", "conformer", num_hidden_layers=1)
    log = tune(
        folder, "train.save_interval_steps:1;train.keep_checkpoints:3;train.weight_decay:0.1"
    )

    first, checkpoints = (
        dict(find_source(str(folder)).weights()),
        Logdir(tmp_path / "run").checkpoints,
    )

    def changed(step):
        now = checkpoints.final_weights(step)
        return {".".join(k.split(".")[:2]) for k in first if not np.array_equal(first[k], now[k])}

    assert "Loaded: encoder.*, heads.*" in log
    assert changed(2) == {"heads.ctc"}
    assert changed(3) >= {"heads.ctc", "encoder.blocks", "encoder.projection"}
    assert "encoder.features" not in changed(3)
    assert not [name for name in checkpoints.read(3, "adam_first/") if ".features." in name]


def test_a_resumed_run_is_exact_and_needs_its_source_no_more(tune, tmp_path):
    folder = hub_models.write(tmp_path / "m", num_hidden_layers=1)
    settings = "task.encoder.time_mask_share:0.5"
    tune(folder, settings, name="whole")
    tune(folder, f"{settings};train.max_steps:1")
    folder.rename(tmp_path / "gone")
    tune(folder, settings)
    np.testing.assert_equal(*(Logdir(tmp_path / x).checkpoints.read(3) for x in ("run", "whole")))


def test_the_head_is_kept_in_another_case_and_new_for_another_alphabet(tune, tmp_path):
    folder = hub_models.write(tmp_path / "m", num_hidden_layers=0)
    assert "Not loaded" not in tune(folder, "train.max_steps:1", text=str.lower, name="lower")
    assert asrkit.load(tmp_path / "lower").transcribe(EXAMPLE).islower()

    log = tune(folder, "train.max_steps:1", text=lambda text: text.replace("O", "Ö"))
    assert "Not loaded (the vocabulary differs): heads.ctc.output.kernel" in log
    assert "Ö" in tokens_of(tmp_path / "run")


def test_the_same_tokens_in_another_order_are_another_vocabulary(tune, tmp_path):
    folder = hub_models.write(tmp_path / "m", num_hidden_layers=0)
    log = tune(folder, "train.max_steps:1;train.keep_tokens:False")
    assert sorted(tokens_of(tmp_path / "run")) == sorted(tokens_of(folder))
    assert "Not loaded (the vocabulary differs): heads.ctc.output.kernel" in log


def test_a_checkpoint_with_no_head_and_fewer_blocks(tune, tmp_path):
    folder = hub_models.write(tmp_path / "m", "large", architectures=["Wav2Vec2ForPreTraining"])
    log = tune(folder, "train.max_steps:1;task.encoder.layout.num_blocks:1")
    assert "Not loaded (not there): heads.ctc.output.kernel, heads.ctc.output.bias" in log
    assert "no place in this model: encoder.blocks.1.*" in log


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("train.freeze:('encoder.feature',)", "matches no weight's whole name"),
        ("train.freeze:('heads.*',)", "leave no weight to train"),
        ("input.spec_augment:SpecAugment", "a Waveform has no bins"),
        ("input.frontend:LogMel", "set input.frontend:Waveform"),
    ],
)
def test_mistakes_in_fine_tuning(tune, tmp_path, settings, message):
    assert message in tune(hub_models.write(tmp_path / "m"), settings, status=2)
