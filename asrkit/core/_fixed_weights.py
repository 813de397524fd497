"""Tells layers, while a training step is traced, which weights are frozen or adapted by LoRA."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf


class FixedWeight(NamedTuple):
    """A weight that gets no gradient. With `factors`, A and B, it acts as W + scale A B."""

    variable: tf.Variable
    factors: Sequence[tf.Variable] = ()
    scale: float = 1.0
    rounds: bool = False  # Whether products with W may be of 16-bit integers.

    def stored(self) -> tf.Tensor:
        """Returns W, in a way that no gradient tape sees."""
        return tf.raw_ops.ReadVariableOp(resource=self.variable.handle, dtype=self.variable.dtype)

    def merged(self) -> tf.Tensor:
        """Returns W + scale A B."""
        a, b = self.factors
        return self.stored() + tf.matmul(a, self.scale * b)


_fixed = contextvars.ContextVar[Mapping[int, FixedWeight] | None]("fixed", default=None)


def as_fixed(variable: tf.Variable) -> FixedWeight | None:
    """Returns how the step that is being traced holds a weight fixed, or None if it does not."""
    return (_fixed.get() or {}).get(id(variable))


@contextlib.contextmanager
def holding_fixed(
    weights: Sequence[FixedWeight], copies: Callable[[tf.Variable], Sequence[tf.Variable]]
) -> Iterator[None]:
    """Within the block, `as_fixed` knows these weights, and reading an adapted one merges it.

    So a layer that knows nothing of LoRA computes with W + scale A B. That holds for a weight's
    `copies` on the replicas too.
    """
    token = _fixed.set({id(each.variable): each for each in weights})
    adapted = [each for each in weights if each.factors]
    pairs = [(x, each.merged) for each in adapted for x in (each.variable, *copies(each.variable))]
    try:
        with read_through(pairs):
            yield
    finally:
        _fixed.reset(token)


@contextlib.contextmanager
def read_through(pairs: Sequence[tuple[tf.Variable, Callable[[], tf.Tensor]]]) -> Iterator[None]:
    """Within the block, each variable has the value that its function returns.

    TensorFlow has no hook for reads, so the methods through which they all pass are shadowed.
    """
    shadowed = [(vars(variable), _readers(read)) for variable, read in pairs]
    try:
        for attributes, readers in shadowed:
            attributes.update(readers)
        yield
    finally:
        for attributes, readers in shadowed:
            for name in readers:
                attributes.pop(name, None)


def _readers(read: Callable[[], tf.Tensor]) -> dict[str, Any]:
    return {
        "value": read,
        "read_value": read,
        "sparse_read": lambda indices, name=None: tf.gather(read(), indices),
        "gather_nd": lambda indices, name=None: tf.gather_nd(read(), indices),
    }
