"""Hugging Face's wav2vec2 checkpoints: loading them, and starting from them."""

import json
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import soundfile

import asrkit
from asrkit import testing
from asrkit._pretrained.find import find_source
from asrkit._store.logdir import Logdir
from support import hub_models
from support.corpora import ROOT, finish, metrics, some_utterances, start, write_subset
from support.hub_models import AUDIO, BASE, LAYOUTS
from support.random_models import with_random_weights

EXAMPLE = ROOT / "examples/digits.flac"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_logits_of_transformers_beside_a_longer_clip(tmp_path, layout):
    """`make check-pretrained` holds that file to transformers."""
    expected = json.loads((ROOT / "tests/golden/wav2vec2_logits.json").read_text())[layout]
    found = hub_models.logits(hub_models.write(tmp_path / "m", layout), [AUDIO, np.tile(AUDIO, 3)])
    np.testing.assert_allclose(found[0], expected, atol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_padding_is_invisible(tmp_path, layout):
    p = find_source(str(hub_models.write(tmp_path / "m", layout))).params().task.encoder
    testing.check_layer(with_random_weights(p.Instantiate(1)), (2300, 1201, 325, 324, 3, 0))


def test_the_base_model_gives_the_reference_logits_and_transcripts(real_data, cli):
    reference, corpus = real_data("../reference/wav2vec2-base-960h"), real_data("LibriSpeech")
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
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None); import asrkit; "
        "print(asrkit.load(sys.argv[1]).transcribe(sys.argv[2]))"
    )
    command = [sys.executable, "-c", program, hub_models.write(tmp_path / "m"), EXAMPLE]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    assert text == asrkit.load(tmp_path / "m").transcribe(EXAMPLE) != ""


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


def test_a_name_that_cannot_be_fetched(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    process = start("asrkit", "transcribe", "--model=nobody/nothing", EXAMPLE, env=offline)
    assert "error: there is no folder nobody/nothing, and Hugging Face" in finish(process, 2)[1]


@pytest.fixture
def tune(trainer, tmp_path):
    def run(source, overrides="", *flags, text=str, name="run", status=0):
        utterances = {k: (s, text(t)) for k, (s, t) in some_utterances([1, 2, 3]).items()}
        if not (corpus := tmp_path / f"{name}-corpus").exists():
            write_subset(corpus / "train-1", utterances)
        settings = ["train.max_steps:3;train.freeze_steps:2;input.batch_seconds:4", overrides]
        return trainer(
            "--model=custom.Wav2Vec2",
            f"--data_dir={corpus}",
            f"--logdir={tmp_path / name}",
            f"--model_params_override=train.init_from:{source};train.summary_interval_steps:1",
            *(f"--model_params_override={each}" for each in settings),
            *(flags or ["--job=trainer"]),
            status=status,
        ).err

    return run


def test_the_head_learns_first_then_the_blocks_and_never_the_feature_encoder(tune, tmp_path):
    folder = hub_models.write(tmp_path / "m", "conformer")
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
    folder, settings = hub_models.write(tmp_path / "m"), "task.encoder.time_mask_share:0.5"
    tune(folder, settings, name="whole")
    tune(folder, f"{settings};train.max_steps:1")
    folder.rename(tmp_path / "gone")
    tune(folder, settings)
    np.testing.assert_equal(*(Logdir(tmp_path / x).checkpoints.read(3) for x in ("run", "whole")))


@pytest.mark.parametrize(
    "settings", ["", "train.xla:True;task.encoder.recompute:True;train.freeze_steps:0"]
)
def test_replicas_and_xla_give_the_same_losses(tune, tmp_path, settings):
    folder = hub_models.write(tmp_path / "m", num_hidden_layers=1)
    plain = f"task.encoder.dropout:0;task.encoder.time_mask_share:0;input.max_shapes:1;{settings}"
    tune(folder, plain)
    stored = tmp_path / "run/control/params.txt"
    flags = [f"--model_params_file_override={stored}", f"--data_dir={tmp_path}/run-corpus"]
    more = ["--worker_cpus=2", f"--logdir={tmp_path}/two", "--job=trainer"]
    finish(start("trainer", "--model=custom.Wav2Vec2", *flags, *more))
    one, two = ([line["loss"] for line in metrics(tmp_path / each)] for each in ("run", "two"))
    np.testing.assert_allclose(one, two, rtol=1e-4)


def test_the_head_is_kept_in_another_case_and_new_for_another_alphabet(tune, tmp_path):
    folder = hub_models.write(tmp_path / "m")
    assert "Not loaded" not in tune(folder, "train.max_steps:1", text=str.lower, name="lower")
    assert asrkit.load(tmp_path / "lower").transcribe(EXAMPLE).islower()

    log = tune(folder, "train.max_steps:1", text=lambda text: text.replace("O", "Ö"))
    assert "Not loaded (the vocabulary differs): heads.ctc.output.kernel" in log
    assert "Ö" in asrkit.load(tmp_path / "run")._decoder._input.vocabulary


def test_the_same_tokens_in_another_order_are_another_vocabulary(tune, tmp_path):
    folder = hub_models.write(tmp_path / "m")
    log = tune(folder, "train.max_steps:1;train.keep_tokens:False")
    ours, theirs = (
        asrkit.load(each)._decoder._input.vocabulary for each in (tmp_path / "run", folder)
    )
    assert sorted(ours) == sorted(theirs)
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
