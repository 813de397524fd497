"""Writes a Graph in each runtime's format."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.inference._graph import Graph
from asrkit.inference._runtimes import require

_LEAST_TO_ROUND = 1024  # Values in a weight. TFLite's converter has the same bound.


def saved_model(graph: Graph, path: Path, int8: bool) -> None:
    """With `int8` the files are smaller, but TensorFlow still computes in float32."""
    root = tf.Module()
    if int8:
        root.function = tf.function(_with_int8_weights(graph), graph.signature, autograph=False)
    else:
        root.weights, root.function = graph.variables, graph.function
    tf.saved_model.save(root, str(path), root.function.get_concrete_function())


def tflite(graph: Graph, path: Path, int8: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        saved_model(graph, Path(scratch), int8=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        path.write_bytes(converter.convert())


def onnx(graph: Graph, path: Path, int8: bool) -> None:
    model, _ = require("tf2onnx").convert.from_function(graph.function, graph.signature, opset=17)
    if not int8:
        path.write_bytes(model.SerializeToString())
        return
    quantization = require("onnxruntime.quantization")
    # Unsigned, because on a CPU without VNNI the sums of signed products overflow 16 bits.
    options = {"per_channel": True, "weight_type": quantization.QuantType.QUInt8}
    quantization.quantize_dynamic(model, path, ["MatMul"], **options)


def _with_int8_weights(graph: Graph) -> Any:
    """The graph, with each large weight as 8-bit values and a scale for each of its columns."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    weights = {each.op.name for each in graph.traced.inputs if each.dtype == tf.resource}
    frozen = convert_variables_to_constants_v2(graph.traced, lower_control_flow=False)
    definition, rounded = frozen.graph.as_graph_def(), {}
    for node in (node for node in definition.node if node.name in weights):
        value = tf.make_ndarray(node.attr["value"].tensor)
        if value.ndim > 1 and value.size >= _LEAST_TO_ROUND:
            scales = np.maximum(np.abs(value).max(axis=0 if value.ndim == 2 else -3), 1e-30) / 127
            scales = scales if value.ndim == 2 else np.expand_dims(scales, -3)
            rounded[f"{node.name}:0"] = (np.rint(value / scales).astype(np.int8), scales)
            node.op = "Placeholder"
            del node.attr["value"]

    def call(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        given = {
            k: tf.cast(tf.constant(v), tf.float32) * scales for k, (v, scales) in rounded.items()
        }
        given |= {ours.name: theirs for ours, theirs in zip(frozen.inputs, inputs, strict=True)}
        outputs = tf.graph_util.import_graph_def(
            definition, given, [x.name for x in frozen.outputs]
        )
        return tf.nest.pack_sequence_as(graph.traced.structured_outputs, outputs)

    return call
