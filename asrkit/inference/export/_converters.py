"""Writes a Graph as a SavedModel or a TFLite file."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from asrkit.inference.export._graph import Graph
from asrkit.inference.export._rounding import LEAST_TO_ROUND, rounded


class UnsupportedOps(Exception):
    """A format has nothing to stand for these ops of TensorFlow's."""

    def __init__(self, ops: Iterable[str]) -> None:
        self.ops = sorted(set(ops))


def saved_model(graph: Graph, path: Path, int8: bool) -> None:
    """Writes a TensorFlow SavedModel folder."""
    root = tf.Module()
    if int8:
        root.function = tf.function(_FrozenGraph(graph).in_int8, graph.signature, autograph=False)
    else:
        root.weights, root.function = graph.variables, graph.function
    tf.saved_model.save(root, str(path), root.function.get_concrete_function())


def tflite(graph: Graph, path: Path, int8: bool) -> None:
    """Writes a TFLite file of built-in ops."""
    with tempfile.TemporaryDirectory() as scratch:
        saved_model(graph, Path(scratch), int8=False)
        converter = tf.lite.TFLiteConverter.from_saved_model(scratch)
        converter.optimizations = [tf.lite.Optimize.DEFAULT] if int8 else []
        try:
            converted = converter.convert()
        except Exception as error:  # Its class is private.
            if ops := re.findall(r"'tf\.(\w+)' op is neither a custom op", str(error)):
                raise UnsupportedOps(ops) from None
            raise
        path.write_bytes(converted)


class _FrozenGraph:
    """The graph with no variables: the large matrices are inputs, and the rest constants."""

    def __init__(self, graph: Graph) -> None:
        traced = graph.traced
        frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
        self.definition = frozen.graph.as_graph_def()
        # From the name of each tensor to the one that users see.
        self.inputs = {
            x.name: spec.name for x, spec in zip(frozen.inputs, graph.signature, strict=True)
        }
        names = sorted(traced.structured_outputs)
        self.outputs = {x.name: name for x, name in zip(frozen.outputs, names, strict=True)}
        self.weights: dict[str, NDArray[np.float32]] = {}
        variables = {each.op.name for each in traced.inputs if each.dtype == tf.resource}
        for node in (node for node in self.definition.node if node.name in variables):
            value = tf.make_ndarray(node.attr["value"].tensor)
            if value.ndim == 2 and value.size >= LEAST_TO_ROUND:
                self.weights[f"{node.name}:0"], node.op = value, "Placeholder"
                node.attr["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
                del node.attr["value"]

    def in_int8(self, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        """Runs the graph with its large matrices stored in 8 bits."""
        given = dict(zip(self.inputs, inputs, strict=True))
        for name, matrix in self.weights.items():
            values, scales = rounded(matrix)
            given[name] = tf.cast(tf.constant(values), tf.float32) * scales
        outputs = tf.graph_util.import_graph_def(self.definition, given, list(self.outputs))
        return dict(zip(self.outputs.values(), outputs, strict=True))
