"""Traces one block of a deep stack for all that are like it, so that a large model starts soon."""

import copy
from typing import Any

import tensorflow as tf

_BOOKKEEPING = ("_self_", "_name", "_scope_name")  # How tf.Module's own attributes begin.


class SharedTrace:
    """Runs modules, outside any graph, through one graph that takes their weights as arguments.

    A module that differs from the others in anything but its weights' values gets its own. The
    graph takes any size along the arguments' axes, but for the last of two or more.
    """

    def __init__(self) -> None:
        self._graphs: dict[Any, Any] = {}

    def __call__(self, module: tf.Module, *arguments: Any) -> Any:
        weights: list[tf.Variable] = []
        if (structure := _structure_of(module, weights)) not in self._graphs:

            def call(others: list[tf.Variable], *arguments: Any) -> Any:
                stand_ins = {id(own): other for own, other in zip(weights, others, strict=True)}
                return copy.deepcopy(module, stand_ins)(*arguments)

            specs = tf.nest.map_structure(_spec_of, arguments)
            graph = tf.function(call, autograph=False).get_concrete_function(weights, *specs)
            self._graphs[structure] = graph
        return self._graphs[structure](weights, *arguments)

    def __reduce__(self) -> Any:
        return SharedTrace, ()  # A copy starts afresh, since a graph cannot be copied.


def _spec_of(x: tf.Tensor) -> tf.TensorSpec:
    sizes = [None] * x.shape.rank
    return tf.TensorSpec([*sizes[1:], x.shape[-1]] if len(sizes) > 1 else sizes, x.dtype)


def _structure_of(node: Any, weights: list[tf.Variable]) -> Any:
    """Returns a key that is equal for modules that compute alike, and collects their weights."""
    if isinstance(node, tf.Variable):
        weights.append(node)
        return tuple(node.shape), node.dtype
    if isinstance(node, tf.Module):
        own = (item for item in vars(node).items() if not item[0].startswith(_BOOKKEEPING))
        return type(node), *((name, _structure_of(value, weights)) for name, value in own)
    return node if isinstance(node, int | float | str | None) else id(node)
