"""Writes asrkit's own ops, and the weights that they read, in ONNX: in float32 or in 8 bits."""

import collections
import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit.inference._runtimes import require
from asrkit.inference.export._rounding import Rounded, balancing_factors

STANDARD_FORMS = ("AsrkitGelu", "AsrkitLayerNorm", "AsrkitLinear", "AsrkitRowProducts")
"""Ours that are written here in standard ops, in the patterns that runtimes fuse."""

RUNTIME_FORMS = (*STANDARD_FORMS, "AsrkitAttention")
"""Those for a graph that only ONNX Runtime runs, and whose rows have no padding."""

RUNTIME_DOMAIN = "com.microsoft"
_ZERO_AFTER_ACTIVATION = 32  # Such values are never far below 0, so most levels go above it.


class Lowering:
    """Rewrites one graph, whose large matrices are still inputs. `arrays` gets its initializers."""

    def __init__(
        self,
        weights: Mapping[str, NDArray[np.float32]],
        to_round: Collection[str],
        rounding: Callable[[str, bool, NDArray[np.float32]], Rounded],
    ) -> None:
        """`rounding` returns a weight in 8 bits by its name, perhaps transposed, times a factor for
        each row.
        """
        self._weights, self._to_round, self._rounding = weights, to_round, rounding
        self._helper, self._numbers = require("onnx").helper, itertools.count()
        self.arrays: dict[str, NDArray[Any]] = {}
        self._nodes: list[Any] = []
        self._by_rows: set[str] = set()  # The tables, in which each row has a scale.
        self._factors: dict[str, NDArray[np.float32]] = {}  # Of the weights that are balanced.
        self._bytes: dict[str, tuple[str, str, str]] = {}  # Of the inputs that are rounded already.
        self._activated: set[str] = set()  # The outputs of swish, GELU and ReLU.

    def rewrite(self, graph: Any) -> None:
        self._by_rows = {x.input[1] for x in graph.node if x.op_type == "AsrkitRowProducts"}
        self._by_rows |= {x.input[0] for x in graph.node if _gathers_rows(x)}
        gates = ({x.input[0], x.output[0]} for x in graph.node if x.op_type == "Sigmoid")
        factors = set(map(frozenset, gates))
        swishes = (x for x in graph.node if x.op_type == "Mul" and frozenset(x.input) in factors)
        others = (x for x in graph.node if x.op_type in ("AsrkitGelu", "Relu"))
        self._activated = {x.output[0] for x in itertools.chain(swishes, others)}
        self._balance_norms(graph)
        body, self._nodes = _needed(self._rewritten(graph), graph), []
        for name in sorted(_reads(body) & self._weights.keys()):  # Those used in float32.
            if name in self._to_round:  # A runtime computes this once, as it loads the graph.
                values, scales = self._stored(name)
                self._add("Mul", self._add("Cast", values, to=1), scales, output=name)
            else:
                self.arrays[name] = self._weights[name]
        _replace(graph.node, [*self._nodes, *body])
        used = _reads(graph.node) | {each.name for each in graph.output}
        _replace(graph.initializer, [each for each in graph.initializer if each.name in used])
        self.arrays = {name: each for name, each in self.arrays.items() if name in used}

    def _balance_norms(self, graph: Any) -> None:
        """Evens out the channels of each layer norm that feeds one 8-bit product, at no cost.

        The product takes over the norm's bias, and a part of its gains.
        """
        uses = collections.Counter(name for node in graph.node for name in _reads([node]))
        uses.update(each.name for each in graph.output)
        norms = {x.output[0]: x for x in graph.node if x.op_type == "AsrkitLayerNorm"}
        constants = {each.name: each for each in graph.initializer}
        for node in (each for each in graph.node if each.op_type == "AsrkitLinear"):
            x, weight, bias = node.input
            if x not in norms or weight not in self._to_round or uses[x] + uses[weight] > 2:
                continue
            if not constants.keys() >= {*(names := [*norms[x].input[1:], bias])}:
                continue
            gains, shifts, biases = (
                require("onnx").numpy_helper.to_array(constants[n]) for n in names
            )
            self._factors[weight] = balancing_factors(gains, self._weights[weight])
            changed = {
                f"{weight}/gains": gains / self._factors[weight],
                f"{weight}/shifts": np.zeros_like(shifts),
                f"{weight}/bias": biases + shifts @ self._weights[weight],
            }
            norms[x].input[1], norms[x].input[2], node.input[2] = changed
            self.arrays |= changed

    def _rewritten(self, graph: Any) -> list[Any]:
        outer, self._nodes, self._bytes = (self._nodes, self._bytes), [], {}
        for node in graph.node:
            for attribute in (each for each in node.attribute if each.HasField("g")):
                _replace(attribute.g.node, self._rewritten(attribute.g))
            if result := self._written(node, *node.input):
                self._add("Identity", result, output=node.output[0])
            else:
                self._nodes.append(node)
        nodes, (self._nodes, self._bytes) = self._nodes, outer
        return nodes

    def _written(self, node: Any, *inputs: str) -> str | None:
        """Adds a node's other form, if it has one, and returns the name of its result."""
        match node.op_type:
            case "AsrkitLinear":
                return self._add("Add", self._product(inputs[0], inputs[1]), inputs[2])
            case "AsrkitRowProducts":
                return self._product(inputs[0], inputs[1], transposes=True)
            case "MatMul" if inputs[1] in self._to_round:
                return self._product(inputs[0], inputs[1])
            case "Gather" if _gathers_rows(node) and inputs[0] in self._to_round:
                values, scales = (
                    self._add("Gather", x, inputs[1]) for x in self._stored(inputs[0])
                )
                return self._add("Mul", self._add("Cast", values, to=1), scales)
            case "AsrkitLayerNorm":
                return self._add("LayerNormalization", *inputs, axis=-1, epsilon=1e-5)
            case "AsrkitGelu":
                erf = self._add("Erf", self._add("Div", inputs[0], self._number(2**0.5)))
                doubled = self._add("Mul", inputs[0], self._add("Add", erf, self._number(1)))
                return self._add("Mul", doubled, self._number(0.5))
            case "AsrkitAttention":
                parts = [f"{node.output[0]}/{each}" for each in ("query", "key", "value")]
                self._nodes.append(self._helper.make_node("Split", inputs[:1], parts, axis=2))
                heads = next(each.i for each in node.attribute if each.name == "heads")
                return self._add(
                    "MultiHeadAttention", *parts, domain=RUNTIME_DOMAIN, num_heads=heads
                )
        return None

    def _product(self, x: str, weight: str, transposes: bool = False) -> str:
        """Adds x @ weight, or x @ weight.T. In 8 bits, each row of `x` has a scale of its own."""
        if weight not in self._to_round or transposes != (weight in self._by_rows):
            return self._add("MatMul", x, self._add("Transpose", weight) if transposes else weight)
        values, scales = self._stored(weight)
        if transposes:
            values, scales = self._add("Transpose", values), self._add("Transpose", scales)
        if x not in self._bytes:
            self._bytes[x] = self._in_bytes(x)
        rows, zero, row_scales = self._bytes[x]
        sums = self._add("MatMulInteger", rows, values, zero)
        return self._add("Mul", self._add("Mul", self._add("Cast", sums, to=1), scales), row_scales)

    def _in_bytes(self, x: str) -> tuple[str, str, str]:
        """Adds `x` as unsigned bytes, the byte that stands for 0, and the scale of each row."""
        zero = _ZERO_AFTER_ACTIVATION if x in self._activated else 128
        highest, lowest = (self._add(each, x, axes=[-1]) for each in ("ReduceMax", "ReduceMin"))
        above = self._add("Div", highest, self._number(255 - zero))
        below = self._add("Div", lowest, self._number(-zero))
        scales = self._add("Max", above, below, self._number(1e-20))
        levels = self._add("Div", x, scales), self._number(1), self._number(zero, np.uint8)
        return self._add("QuantizeLinear", *levels), levels[2], scales

    def _stored(self, weight: str) -> tuple[str, str]:
        """Returns the names of a weight's 8-bit values, and of scales that broadcast with them."""
        factors = self._factors.get(weight, np.ones(1, np.float32))
        values, scales = self._rounding(weight, is_table := weight in self._by_rows, factors)
        self.arrays[f"{weight}/int8"] = values.T if is_table else values
        self.arrays[f"{weight}/scales"] = scales[:, np.newaxis] if is_table else scales
        return f"{weight}/int8", f"{weight}/scales"

    def _number(self, value: float, dtype: type = np.float32) -> str:
        self.arrays[name := f"asrkit/{dtype.__name__}/{value}"] = np.array(value, dtype)
        return name

    def _add(self, op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"asrkit/{op}_{next(self._numbers)}"
        self._nodes.append(self._helper.make_node(op, inputs, [output], output, **attributes))
        return output


def _gathers_rows(node: Any) -> bool:
    return node.op_type == "Gather" and not any(each.i for each in node.attribute)


def _reads(nodes: Any) -> set[str]:
    """Returns the names that these nodes read, in their loops and branches too."""
    return {
        name
        for node in nodes
        for names in (node.input, *(_reads(each.g.node) for each in node.attribute))
        for name in names
    }


def _needed(nodes: list[Any], graph: Any) -> list[Any]:
    """Returns the nodes that a graph's outputs depend on."""
    wanted, kept = {each.name for each in graph.output}, []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted |= _reads([node])
            kept.append(node)
    return kept[::-1]


def _replace(field: Any, messages: list[Any]) -> None:
    """Replaces a repeated field's messages by these, which may be among its own."""
    count = len(field)
    field.extend(messages)
    del field[:count]
