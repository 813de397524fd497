"""Converts functions of a model to ONNX graphs, which share its weights."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from asrkit._store.restoring import value_of
from asrkit.core._fixed_weights import read_through
from asrkit.inference._runtimes import require
from asrkit.inference.export._converters import UnsupportedOps
from asrkit.inference.export._onnx_ops import RUNTIME_DOMAIN, STANDARD_FORMS, Lowering
from asrkit.inference.export._rounding import LEAST_TO_ROUND, Rounded, rounded_for_products
from asrkit.ops._library import plain_forms

Function = Callable[..., dict[str, tf.Tensor]]
"""Returns a graph's outputs by name, in their order."""

_OPSET = 17


class OnnxGraph(NamedTuple):
    """A ModelProto, and apart from it the initializers that it still lacks."""

    model: Any
    arrays: dict[str, NDArray[Any]]


class OnnxConverter:
    """Converts one model's functions. The large matrices never pass through a converter, which
    would copy them in each of its many passes, and could not hold more than 2 GB.
    """

    def __init__(self, weights: Mapping[str, tf.Variable], int8: bool) -> None:
        self.int8 = int8
        self._matrices = {
            f"weights/{name}": each
            for name, each in weights.items()
            if each.dtype == tf.float32
            and each.shape.rank == 2
            and each.shape.num_elements() >= LEAST_TO_ROUND
        }
        self._value = functools.cache(lambda name: value_of(self._matrices[name]))
        self._rounded: dict[tuple[str, bool, bytes], Rounded] = {}

    def convert(
        self,
        function: Function,
        signature: Sequence[tf.TensorSpec],
        kept: Collection[str] = STANDARD_FORMS,
    ) -> OnnxGraph:
        """Returns the graph of a function, whose inputs are named by their specs."""
        frozen, names = self._frozen(function, signature, kept)
        given, matrices = frozen.inputs[: len(signature)], frozen.inputs[len(signature) :]
        inputs = {x.name: spec.name for x, spec in zip(given, signature, strict=True)}
        pairs = zip(matrices, self._matrices, strict=True)
        weights = {x.name: name for x, name in pairs if x.consumers()}
        outputs = {x.name: name for x, name in zip(frozen.outputs, names, strict=True)}
        onnx = require("onnx")
        model = _by_tf2onnx(frozen.graph.as_graph_def(), inputs | weights, outputs, kept)
        # tf2onnx only logs an op that it cannot convert, and leaves it in the graph.
        if ops := [x for x in _op_types(model.graph) if not (onnx.defs.has(x) or x in kept)]:
            raise UnsupportedOps(ops)
        del model.graph.input[len(inputs) :]
        values = {name: self._value(name) for name in weights.values()}
        lowering = Lowering(values, values if self.int8 else (), self._round)
        lowering.rewrite(model.graph)
        del model.opset_import[:]
        model.opset_import.add(version=_OPSET)
        if any(node.domain == RUNTIME_DOMAIN for node in model.graph.node):
            model.opset_import.add(domain=RUNTIME_DOMAIN, version=1)
        return OnnxGraph(model, lowering.arrays)

    def _frozen(
        self, function: Function, signature: Sequence[tf.TensorSpec], kept: Collection[str]
    ) -> tuple[Any, list[str]]:
        """Returns the function with the matrices as further inputs, and its outputs' names."""
        names: list[str] = []

        def with_matrices(inputs: list[tf.Tensor], matrices: list[tf.Tensor]) -> list[tf.Tensor]:
            pairs = zip(self._matrices.values(), matrices, strict=True)
            readers = [(x, functools.partial(_stand_in, x.value, y)) for x, y in pairs]
            with plain_forms(kept=kept), read_through(readers):
                outputs = function(*inputs)
            names[:] = outputs
            return list(outputs.values())

        specs = [tf.TensorSpec(each.shape) for each in self._matrices.values()]
        traced = tf.function(with_matrices, autograph=False)
        concrete = traced.get_concrete_function(list(signature), specs)
        return convert_variables_to_constants_v2(concrete, lower_control_flow=False), names

    def _round(self, name: str, transposes: bool, factors: NDArray[np.float32]) -> Rounded:
        if (key := (name, transposes, factors.tobytes())) not in self._rounded:
            value = self._value(name).T if transposes else self._value(name)
            self._rounded[key] = rounded_for_products(value * factors[:, np.newaxis])
        return self._rounded[key]


def _by_tf2onnx(
    definition: Any, inputs: dict[str, str], outputs: dict[str, str], kept: Collection[str]
) -> Any:
    """Returns a GraphDef as a ModelProto. The dicts map its tensors to their new names."""
    tf2onnx = require("tf2onnx")
    with tf.Graph().as_default():
        definition = tf2onnx.tf_loader.tf_optimize(list(inputs), list(outputs), definition)

    left_alone: Any = dict.fromkeys(kept, (lambda graph, node, *_: node, []))

    def converted(is_careful: bool) -> Any:
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(definition, name="")
            written = tf2onnx.tfonnx.process_tf_graph(
                graph,
                continue_on_error=True,
                opset=_OPSET,
                custom_op_handlers=left_alone,
                input_names=list(inputs),
                output_names=list(outputs),
                tensors_to_rename=inputs | outputs,
            )
            return tf2onnx.optimizer.optimize_graph(written, is_careful).make_model("asrkit")

    try:
        return converted(is_careful=False)
    except Exception:  # With care it copies the graph before each pass, and skips any that fails.
        return converted(is_careful=True)


def _stand_in(read: Callable[[], tf.Tensor], argument: tf.Tensor) -> tf.Tensor:
    """Returns the argument, unless a layer's own tf.function would keep it beyond this trace."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return argument if graph is argument.graph else read()


def _op_types(graph: Any) -> Iterator[str]:
    """Yields the type of each node of an ONNX graph, in its loops and branches too."""
    for node in graph.node:
        yield node.op_type
        for attribute in node.attribute:
            yield from _op_types(attribute.g)


def constant_graph(outputs: Mapping[str, NDArray[np.uint8]]) -> OnnxGraph:
    """Returns a graph that has no input."""
    onnx = require("onnx")
    tensors = [onnx.numpy_helper.from_array(each, name) for name, each in outputs.items()]
    nodes = [onnx.helper.make_node("Constant", [], [each.name], value=each) for each in tensors]
    infos = [onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in tensors]
    graph, opset = onnx.helper.make_graph(nodes, "asrkit", [], infos), _OPSET
    return OnnxGraph(
        onnx.helper.make_model_gen_version(
            graph, opset_imports=[onnx.helper.make_opsetid("", opset)]
        ),
        {},
    )
