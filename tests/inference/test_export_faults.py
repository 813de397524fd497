"""Where an export may be written, and what is said when a format cannot hold a model."""

import os
import sys
from types import SimpleNamespace

import pytest
import tensorflow as tf

import asrkit
from asrkit._store import staging
from asrkit.inference import _runtimes
from asrkit.inference.export import _converters
from asrkit.inference.export._onnx_conversion import OnnxConverter
from support.corpora import NO_BLOCKS
from support.random_bundles import random_bundle


def test_an_empty_working_folder_is_filled_and_not_replaced(cli, tmp_path, monkeypatch):
    model = random_bundle(tmp_path / "model", NO_BLOCKS)
    (out := tmp_path / "out").mkdir()
    monkeypatch.chdir(out)
    cli("export", f"--model={model}", "--format=bundle", "--out=.")
    assert sorted(os.listdir()) == sorted(os.listdir(model))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("mine", "exists already"),
        (".", "exists already, and holds"),
        ("dangling", "exists already"),
        ("mine/below/x", "Not a directory"),
        ("x" * 300, "too long"),
        ("absent/..", "no folder"),
        ("/proc/x", "cannot write"),
    ],
)
def test_a_bad_out_is_refused_before_the_model_is_opened(cli, tmp_path, monkeypatch, out, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").write_text("notes")
    (tmp_path / "dangling").symlink_to("nowhere")
    assert message in cli("export", "--model=no", "--format=onnx", f"--out={out}", status=2).err
    assert sorted(os.listdir()) == ["dangling", "mine"]


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    def export():
        with staging.staged(tmp_path / "out") as made:
            made.write_text("ours")
            (tmp_path / "out").write_text("theirs")

    with pytest.raises(asrkit.UserError, match="appeared meanwhile"):
        export()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["theirs"]


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_an_op_that_a_format_lacks_is_named(tmp_path, format):
    signature = [tf.TensorSpec([None], name="samples")]
    function = tf.function(lambda x: {"y": tf.math.digamma(x)}, signature, autograph=False)
    traced = function.get_concrete_function()
    graph = SimpleNamespace(signature=signature, function=function, traced=traced, variables=[])
    convert = {
        "onnx": lambda: OnnxConverter({}, False).convert(function.python_function, signature),
        "tflite": lambda: _converters.tflite(graph, tmp_path / "out", False),
    }
    with pytest.raises(_converters.UnsupportedOps) as raised:
        convert[format]()
    assert raised.value.ops == ["Digamma"]


def test_a_missing_runtime_is_named_by_its_package(tmp_path, monkeypatch):
    (tmp_path / "model.onnx").write_bytes(b"any")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(asrkit.UserError, match="Run `pip install onnxruntime`"):
        asrkit.load(tmp_path)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(asrkit.UserError, match="Run `pip install ai-edge-litert`"):
        _runtimes.require("ai_edge_litert")
