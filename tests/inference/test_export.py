"""Exports of models with random weights, which say something in nearly every frame."""

import functools
import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import tensorflow as tf

import asrkit
from asrkit._pretrained.find import find_source
from asrkit.core import Padded, Prediction
from asrkit.inference import _runtimes
from asrkit.inference.export import _converters
from asrkit.inference.export._graph import Graph
from asrkit.inputs import LingvoLogMel, LogMel
from asrkit.layers import Conformer
from asrkit.ops._library import plain_forms
from asrkit.tasks.asr import AsrTask, CtcHead
from support import hub_models
from support.corpora import NO_BLOCKS, ROOT, TINY, noise
from support.random_bundles import STREAMS, random_bundle
from support.tiny_tasks import Spelled

EXAMPLE = ROOT / "examples/digits.flac"
GRAPHS = ["saved_model", "tflite", "onnx"]
TRANSDUCER = (
    "task.heads:{'t': 'TransducerHead'};task.heads.t.dim:8;task.heads.t.max_tokens_per_frame:2"
)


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


@pytest.fixture(scope="module")
def bundle_and_texts(tmp_path_factory, files):
    @functools.cache
    def make(overrides):
        bundle = random_bundle(tmp_path_factory.mktemp("model") / "bundle", overrides)
        return bundle, list(map(asrkit.load(bundle).transcribe, files))

    return make


def model_of(bundle):
    source = find_source(str(bundle))
    return source.model(source.params())


@pytest.mark.parametrize("format", GRAPHS)
def test_a_streaming_graph_gives_the_models_text_in_its_runtime_alone(
    cli, tmp_path, files, bundle_and_texts, format
):
    (model, expected), out = bundle_and_texts(f"{TRANSDUCER};{STREAMS}"), tmp_path / "out"
    cli("export", f"--model={model}", f"--format={format}", f"--out={out}")

    assert len(set("".join(expected))) >= 3
    assert by_example(format, out, *files) == expected
    if format != "saved_model":  # It is slow to load, and another test loads one.
        assert cli("transcribe", f"--model={out}", "--stream", *files).out.splitlines() == expected


@pytest.mark.parametrize(("format", "chunks"), [("tflite", ""), ("onnx", STREAMS)])
def test_an_e_branchformer_with_ctc_becomes_a_graph_whole_or_streaming(
    cli, tmp_path, files, bundle_and_texts, format, chunks
):
    kernels = "task.encoder.kernel_size:3;task.encoder.merge_kernel_size:3"
    model, expected = bundle_and_texts(f"task.encoder:EBranchformer;{TINY};{kernels};{chunks}")
    cli("export", f"--model={model}", f"--format={format}", f"--out={tmp_path / 'out'}")

    assert len("".join(expected)) > 5
    assert by_example(format, tmp_path / "out", *files) == expected
    assert _runtimes.Runtime(tmp_path / "out").streams == bool(chunks)


class Rotated:
    """Changes every token to the next."""

    def decode(self, x):
        ids = super().decode(x)
        return Padded(ids.values % 5 + 1, ids.lengths)


class RotatedCtc(Rotated, CtcHead):
    pass


class RotatedTask(Rotated, AsrTask):
    pass


class NegatedConformer(Conformer):
    def __call__(self, x, seed=None):
        encoded = super().__call__(x, seed)
        return Padded(-encoded.values, encoded.lengths)


class WithoutScores(AsrTask):
    def predict_for_export(self, features):
        return Prediction(super().predict_for_export(features).tokens)


@pytest.mark.parametrize("format", ["tflite", "onnx"])
@pytest.mark.parametrize(
    "overrides",
    [
        f"task.heads:{{'ctc': '{__name__}.RotatedCtc'}};input.normalization:utterance",
        f"task:{__name__}.RotatedTask;{NO_BLOCKS};{TRANSDUCER};{STREAMS}",
    ],
    ids=["ctc head", "chunked transducer task"],
)
def test_an_overridden_decode_becomes_the_graph(
    cli, tmp_path, files, bundle_and_texts, format, overrides
):
    (model, expected), out = bundle_and_texts(overrides), tmp_path / "out"
    log = cli("export", f"--model={model}", f"--format={format}", f"--out={out}").err
    assert ("cannot stream: RotatedTask overrides decode" in log) == (STREAMS in overrides)
    assert len("".join(expected)) > 5
    assert list(map(asrkit.load(out).transcribe, files)) == expected


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        (f"task.encoder:{__name__}.NegatedConformer", "NegatedConformer overrides __call__"),
        (f"task:{__name__}.WithoutScores", "WithoutScores overrides predict_for_export"),
    ],
)
def test_a_chunked_models_graph_does_not_stream_past_an_override(tmp_path, caplog, override, cause):
    model = model_of(random_bundle(tmp_path / "bundle", f"{override};{NO_BLOCKS};{STREAMS}"))
    with caplog.at_level("WARNING", "asrkit"):
        graph = Graph(model, hides_kernels=False)
    assert cause in caplog.text
    samples = soundfile.read(EXAMPLE, dtype="float32")[0]
    outputs = graph.function(samples)
    assert ("scores" in outputs) == ("encoder" in override)
    features = model.audio_decoder.features_of([samples], 16000)
    (found,) = model.audio_decoder.transcriber.transcribe(features, True)
    assert bytes(outputs["text"].numpy()[:-1]).decode() == found.text


class Shouting(Spelled):
    def decode(self, ids):
        return super().decode(ids).upper()


def test_a_graph_spells_tokens_by_their_bytes_or_is_refused(tmp_path):
    model = model_of(random_bundle(tmp_path / "bundle", NO_BLOCKS))
    model.task.predict_for_export = lambda _: Prediction(tf.constant([5, 2, 0, 3, 5, 4, 2, 3]))
    model.vocabulary = Spelled(b"\xc3", b"\xa9", b" \0 ", b"")
    text = Graph(model, hides_kernels=False).function(np.zeros(9, np.float32))["text"]
    assert bytes(text.numpy()[:-1]).decode() == "é \0 é"
    model.vocabulary = Shouting(b"a")
    with pytest.raises(asrkit.UserError, match="writes '<unk>' as '<UNK>'"):
        Graph(model, hides_kernels=False)
    model.vocabulary = Spelled(b"a")
    model.vocabulary.may_respell = True
    with pytest.raises(asrkit.UserError, match="would skip this tokenizer's decode"):
        Graph(model, hides_kernels=False)


@pytest.mark.parametrize(("format", "layout"), [("tflite", "base"), ("onnx", "conformer")])
def test_wav2vec2_becomes_a_graph(cli, tmp_path, files, format, layout):
    model, out = hub_models.write(tmp_path / "m", layout, num_hidden_layers=1), tmp_path / "out"
    cli("export", f"--model={model}", f"--format={format}", f"--out={out}")
    assert by_example(format, out, *files) == list(map(asrkit.load(model).transcribe, files))


@pytest.mark.parametrize(
    "p",
    [LogMel.Params(), LogMel.Params(sample_rate=8000, frame_length_ms=32), LingvoLogMel.Params()],
)
def test_the_plain_features_are_the_kernels(p):
    audio = Padded(tf.constant([noise(1) + 0.1] * 3, tf.float32), tf.constant([16000, 1000, 3]))
    native = p.Instantiate().normalized_features(audio)
    with plain_forms():
        plain = p.Instantiate().normalized_features(audio)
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
    model = random_bundle(tmp_path / "bundle", NO_BLOCKS)
    flags = [f"--model={model}", "--format=saved_model", f"--out={tmp_path}/out"]
    assert "differs from the checkpoint" in cli("export", *flags, status=1).err
    assert list(tmp_path.iterdir()) == [model]


def test_a_bundle_holds_its_language_model_and_can_be_moved(cli, tmp_path):
    model, hotwords = random_bundle(tmp_path / "first", NO_BLOCKS), tmp_path / "hot.txt"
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


def test_a_run_starts_from_a_bundle_and_writes_its_inference_graph(
    trainer, tmp_path, files, monkeypatch, capsys
):
    flags = ["--model=demo.Conformer", f"--logdir={tmp_path}/run"]
    settings = (
        f"{NO_BLOCKS};train.max_steps:1;train.data.strings_per_voice:1;dev.strings_per_voice:1"
    )
    origin = f"train.init_from:{random_bundle(tmp_path / 'bundle', NO_BLOCKS)}"
    log = trainer(*flags, "--job=trainer", f"--model_params_override={settings};{origin}").err
    assert "Loaded: encoder.*\nNot loaded (the vocabulary differs): heads.ctc" in log

    path = trainer(*flags, "--mode=write_inference_graph").out.partition(":")[0]
    assert path == f"{tmp_path}/run/inference_graph-00000001"
    expected = list(map(asrkit.load(tmp_path / "run").transcribe, files))
    assert list(map(asrkit.load(path).transcribe, files)) == expected
    monkeypatch.setattr(sys, "argv", ["", path, *map(str, files)])
    runpy.run_path(ROOT / "examples/run_saved_model.py")
    assert capsys.readouterr().out.splitlines() == expected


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

    assert "Choose --decode_with=ctc, or --format=onnx" in error("--format=tflite")
    assert "exists already" in error("--format=bundle", out=tmp_path)
    assert "--int8 is for the other formats" in error("--format=bundle", "--int8")
    assert "--check: absent: cannot read" in error("--format=bundle", "--check=absent.wav")
    assert "no export of asrkit's" in cli("transcribe", f"--model={EXAMPLE}", EXAMPLE, status=2).err
