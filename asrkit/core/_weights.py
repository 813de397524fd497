"""Making a model's weights, and finding them by name."""

import contextvars
import functools
import inspect
import logging
import math
import mmap
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from asrkit._base.errors import RunError, UserError

_log = logging.getLogger(__name__)


def weight(shape: Sequence[int], fan_in: int | None = None, fill: float = 0.0) -> tf.Variable:
    """Returns a trainable variable: uniform within 1 / sqrt(fan_in), or else all `fill`."""
    undrawn = _undrawn.get()
    if fan_in is None:
        return tf.Variable((undrawn.filled if undrawn else tf.fill)(tuple(shape), float(fill)))

    def draw() -> tf.Tensor:
        return tf.random.uniform(shape, -(fan_in**-0.5), fan_in**-0.5)

    return undrawn.add(tuple(shape), draw) if undrawn else tf.Variable(draw())


class UndrawnWeights:
    """While it is entered, `weight` draws no random values: stored ones will take their place.

    The variables of one shape share a tensor of zeros, so a model is built in no time or memory.
    """

    def __init__(self) -> None:
        self._zeros = functools.cache(_untouched_zeros)
        self.filled = functools.cache(tf.fill)
        self._made: list[tuple[tf.Variable, Callable[[], tf.Tensor]]] = []

    def __enter__(self) -> Self:
        self._token = _undrawn.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _undrawn.reset(self._token)
        self._zeros.cache_clear()
        self.filled.cache_clear()

    def add(self, shape: tuple[int, ...], draw: Callable[[], tf.Tensor]) -> tf.Variable:
        self._made.append((tf.Variable(self._zeros(shape)), draw))
        return self._made[-1][0]

    def draw_all_but(self, stored: Iterable[tf.Variable]) -> None:
        """Gives the other variables the random values that they would have had."""
        skipped = set(map(id, stored))
        for variable, draw in self._made:
            if id(variable) not in skipped:
                variable.assign(draw())


_undrawn = contextvars.ContextVar[UndrawnWeights | None]("undrawn", default=None)


def _untouched_zeros(shape: tuple[int, ...]) -> tf.Tensor:
    """Returns zeros in new pages, which take no memory until something is written to them."""
    if (size := math.prod(map(int, shape))) < 2**16:
        return tf.zeros(shape)
    try:
        pages = mmap.mmap(-1, 4 * size, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise RunError(f"not enough memory for a weight of shape {list(shape)}") from None
    zeros = np.frombuffer(pages, np.float32).reshape(shape)
    return tf.experimental.dlpack.from_dlpack(zeros.__dlpack__())


def named_weights(module: tf.Module) -> dict[str, tf.Variable]:
    """Returns each variable of a module once, under its path of attribute names.

    These are the weights that a run trains and saves. The search goes through modules, lists,
    tuples and dicts. It refuses a Keras layer whose weights would be left out.
    """
    weights, keras_layers = _find_weights(module)
    if keras_layers:
        raise UserError(
            f"{keras_layers[0]}, whose weights would be neither trained nor saved (and no earlier "
            "run has saved them). Use asrkit.layers and asrkit.core.weight instead, or build it in "
            "__init__ and list its variables: self.variables_of_it = [w.value for w in it.weights]."
        )
    return weights


def saved_weights(module: tf.Module) -> dict[str, tf.Variable]:
    """Returns `named_weights` for a model that is stored already, so a Keras layer only warns."""
    weights, keras_layers = _find_weights(module)
    for each in keras_layers:
        _log.warning("%s, whose weights were never trained or saved: they start afresh", each)
    return weights


def _find_weights(module: tf.Module) -> tuple[dict[str, tf.Variable], list[str]]:
    """Returns the variables by name, and a description of each Keras layer that has others."""
    leaves = list(_leaves(module, "", set()))
    weights = {path: leaf for path, leaf in leaves if isinstance(leaf, tf.Variable)}
    listed = {id(each) for each in weights.values()}
    return weights, [
        f"{path} is a Keras {type(member).__name__}"
        for path, leaf in leaves
        for member in (leaf if isinstance(leaf, set | frozenset) else [leaf])
        if _hides_keras_weights(member, listed)
    ]


def _leaves(node: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Yields, with its path, each object below `node` that is no module, list, tuple or dict."""
    if id(node) in seen:
        return
    seen.add(id(node))
    children: Mapping[Any, Any] = {}
    if isinstance(node, tf.Module):
        children = {k: v for k, v in vars(node).items() if not k.startswith("_self_")}
    elif isinstance(node, Mapping):
        children = {key: node[key] for key in sorted(node, key=str)}
    elif isinstance(node, list | tuple):
        children = dict(enumerate(node))
    else:
        yield path, node
    for name, child in children.items():
        yield from _leaves(child, f"{path}.{name}" if path else str(name), seen)


def _hides_keras_weights(node: Any, listed: set[int]) -> bool:
    """Returns whether `node` is from Keras, and has or will make a weight that is not listed."""
    keras = sys.modules.get("keras")  # Nothing is from Keras unless somebody has imported it.
    if keras is None or not hasattr(keras, "Variable"):
        return False
    if isinstance(node, keras.Variable):
        return id(node.value) not in listed
    if not isinstance(node, keras.layers.Layer):
        return False
    build = type(node).build
    if not node.built and build is not keras.layers.Layer.build and _makes_weights(build):
        return True
    inner = [leaf for _, leaf in _leaves(vars(node), "", {id(node)})]
    sublayers = [each for each in inner if isinstance(each, keras.layers.Layer)]
    return any(
        _hides_keras_weights(each, listed)
        for each in [*node.weights, *(each for each in sublayers if not each.built)]
    )


def _makes_weights(build: Any) -> bool:
    """Returns whether a Keras layer's `build` adds weights, or builds other layers that may.

    A layer such as Reshape does neither, and is welcome. The trainer catches what this misses.
    """
    names = set(inspect.unwrap(build).__code__.co_names)
    return bool(names & {"add_weight", "add_variable"}) or names & {"build", "super"} == {"build"}
