"""Exports of models with random weights, which say something in nearly every frame."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import tensorflow as tf

import asrkit
from asrkit import registry
from asrkit._store import bundles
from asrkit._store.model import Model
from asrkit.core import Padded, _assets
from asrkit.inference import _runtimes
from asrkit.inference.export import _converters
from asrkit.inputs import LingvoLogMel, LogMel
from asrkit.ops._library import plain_forms
from support import hub_models
from support.corpora import ROOT, TINY, noise
from support.random_models import with_random_weights

EXAMPLE = ROOT / "examples/digits.flac"
GRAPHS = ["saved_model", "tflite", "onnx"]
TRANSDUCER = (
    "task.heads:{'t': 'TransducerHead'};task.heads.t.dim:8;task.heads.t.max_tokens_per_frame:2"
)
STREAMS = "task.encoder.chunks:Chunks;task.encoder.chunks.size:3;task.encoder.chunks.history:5"


def random_bundle(folder, overrides=""):
    p = registry.get_params("demo.Conformer").FromText(f"{TINY};input.tokenizer:Characters")
    assets = {
        _assets.TOKENS: _assets.dump(tokens=["<blank>", "<unk>", *" aé語"]),
        _assets.STATISTICS: _assets.dump(mean=[10] * 40, stddev=[4] * 40),
    }
    tf.random.set_seed(1)
    model = Model(p.FromText(overrides), assets)
    with_random_weights(model.task)
    for name, variable in model.weights.items():
        variable.assign(variable * (0.1 if name.endswith("bias") else 1))
    bundles.write(folder, p, assets, model)
    return folder


def by_example(format, model, *files):
    """With asrkit out of reach, and TensorFlow too unless it is the runtime."""
    absent = ["asrkit", *["tensorflow"] * (format != "saved_model")]
    program = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); "
        "runpy.run_path(sys.argv.pop(1))"
    )
    command = [sys.executable, "-c", program, ROOT / f"examples/run_{format}.py", model, *files]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, speech = tmp_path_factory.mktemp("audio"), soundfile.read(EXAMPLE)[0]
    for size in (len(speech), 0, 399, 400, 3200):
        soundfile.write(folder / f"{size}.wav", speech[-size:] if size else [], 16000)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("format", GRAPHS)
@pytest.mark.parametrize(
    "overrides",
    ["input.normalization:utterance", f"{TRANSDUCER};{STREAMS}"],
    ids=["ctc", "streaming transducer"],
)
def test_a_graph_gives_the_models_text_in_its_runtime_alone(
    cli, tmp_path, files, format, overrides
):
    model, out = random_bundle(tmp_path / "bundle", overrides), tmp_path / "out"
    cli("export", f"--model={model}", f"--format={format}", f"--out={out}")

    expected = cli("transcribe", f"--model={model}", *files).out.splitlines()
    assert len(set("".join(expected))) >= 3
    assert by_example(format, out, *files) == expected
    live = ["--stream"] * (STREAMS in overrides)
    assert cli("transcribe", f"--model={out}", *live, *files).out.splitlines() == expected


@pytest.mark.parametrize(("format", "layout"), [("tflite", "base"), ("onnx", "conformer")])
def test_wav2vec2_becomes_a_graph(cli, tmp_path, files, format, layout):
    model, out = hub_models.write(tmp_path / "m", layout), tmp_path / "out"
    cli("export", f"--model={model}", f"--format={format}", f"--out={out}")
    assert by_example(format, out, *files) == [asrkit.load(model).transcribe(x) for x in files]


@pytest.mark.parametrize(
    "p",
    [LogMel.Params(), LogMel.Params(sample_rate=8000, frame_length_ms=32), LingvoLogMel.Params()],
)
def test_the_plain_features_are_the_kernels(p):
    audio = Padded(tf.constant([noise(1) + 0.1] * 3, tf.float32), tf.constant([16000, 1000, 3]))
    native = p.Instantiate()._compute(audio)
    with plain_forms():
        plain = p.Instantiate()._compute(audio)
    np.testing.assert_array_equal(plain.lengths, native.lengths)
    np.testing.assert_allclose(plain.values, native.values, atol=2e-3)


@pytest.mark.parametrize("flaw", ["weights", "text"])
def test_an_export_that_differs_fails_and_leaves_nothing(cli, tmp_path, monkeypatch, flaw):
    convert, run = _converters.saved_model, _runtimes.Runtime.run

    def with_another_bias(graph, *rest):
        bias = graph.variables[-1].numpy()
        graph.variables[-1].assign(bias + np.eye(len(bias))[0] * 0.2)
        convert(graph, *rest)
        graph.variables[-1].assign(bias)

    if flaw == "weights":
        monkeypatch.setattr(_converters, "saved_model", with_another_bias)
    else:
        monkeypatch.setattr(_runtimes.Runtime, "run", lambda *x, **y: run(*x, **y) | {"text": b"a"})
    model = random_bundle(tmp_path / "bundle", "task.encoder.num_blocks:0")
    flags = [f"--model={model}", "--format=saved_model", f"--out={tmp_path}/out"]
    assert "differs from the checkpoint" in cli("export", *flags, status=1).err
    assert list(tmp_path.iterdir()) == [model]


def test_a_bundle_holds_its_language_model_and_can_be_moved(cli, tmp_path):
    model, hotwords = random_bundle(tmp_path / "first"), tmp_path / "hot.txt"
    hotwords.write_text("aéa :50\n")
    expected = asrkit.load(model, hotwords=hotwords).recognize(EXAMPLE)
    assert expected.text != asrkit.load(model).transcribe(EXAMPLE)

    cli(
        "export",
        f"--model={model}",
        "--format=bundle",
        f"--out={tmp_path}/b",
        f"--hotwords={hotwords}",
    )
    hotwords.unlink(), shutil.rmtree(model)

    assert asrkit.load((tmp_path / "b").rename(tmp_path / "moved")).recognize(EXAMPLE) == expected


def test_a_run_starts_from_a_bundle_and_writes_its_inference_graph(trainer, cli, tmp_path):
    flags = ["--model=demo.Conformer", f"--logdir={tmp_path}/run"]
    settings = f"{TINY};train.max_steps:1;train.data.strings_per_voice:1"
    origin = f"train.init_from:{random_bundle(tmp_path / 'bundle')}"
    log = trainer(*flags, "--job=trainer", f"--model_params_override={settings};{origin}").err
    assert "Loaded: encoder.*\nNot loaded (the vocabulary differs): heads.ctc" in log

    path = trainer(*flags, "--mode=write_inference_graph").out.partition(":")[0]
    assert path == f"{tmp_path}/run/inference_graph-00000001"
    assert asrkit.load(path).transcribe(EXAMPLE) == asrkit.load(tmp_path / "run").transcribe(
        EXAMPLE
    )


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("bundle.json", lambda x: json.dumps({"version": 2}).encode(), "needs a newer asrkit"),
        ("bundle.json", lambda x: x[:-3], "bundle.json is damaged"),
        ("weights.safetensors", lambda x: x[:-1] + b"\1", "safetensors is missing or damaged"),
        (
            "params.txt",
            lambda x: x.replace(b"task : AsrTask", b"task : this.s"),
            "not a known class",
        ),
    ],
)
def test_a_bundle_that_is_damaged_or_names_code_is_refused(cli, tmp_path, name, change, message):
    file = random_bundle(tmp_path / "bundle") / name
    file.write_bytes(change(file.read_bytes()))
    assert message in cli("transcribe", f"--model={file.parent}", EXAMPLE, status=2).err
    assert "this" not in sys.modules


def test_mistakes_in_the_command(cli, tmp_path):
    heads = "task.heads:{'a': 'TransformerHead', 'ctc': 'CtcHead'};task.heads.a.num_blocks:1"
    model = f"--model={random_bundle(tmp_path / 'bundle', heads)}"

    def error(*flags, out=tmp_path / "out"):
        return cli("export", model, f"--out={out}", *flags, status=2).err

    assert "Choose --decode_with=ctc, or --format=bundle" in error("--format=onnx")
    assert "exists already" in error("--format=bundle", out=tmp_path)
    assert "--int8 is for the other formats" in error("--format=bundle", "--int8")
    assert "--check: absent: cannot read" in error("--format=bundle", "--check=absent.wav")
    assert "no export of asrkit's" in cli("transcribe", f"--model={EXAMPLE}", EXAMPLE, status=2).err
