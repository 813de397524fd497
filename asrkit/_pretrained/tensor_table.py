"""The rows of a table that pairs asrkit's weights with transformers' tensors, in both directions.

Each family has one such table. Its importer loads through it, and its exporter saves through it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._pretrained.hub import Tensors
from asrkit._store.source import Weights

IMPOSSIBLE = -1e4
"""The logit of a token that the checkpoint lacks."""

_BATCH_NORM_EPSILON = np.float32(1e-5)

Order = Sequence[int | None]
"""The checkpoint's id of each of the task's tokens, or None for one that it lacks."""


class Link(NamedTuple):
    """Some of asrkit's weights and some of a checkpoint's tensors that hold the same thing."""

    load: Callable[[Tensors], Weights]  # Reads their tensors, and yields our weights.
    save: Callable[[Tensors], Weights]  # The reverse.


Table = Iterator[Link]


def loaded(table: Iterable[Link], theirs: Tensors) -> Weights:
    """Yields asrkit's weights, reading the tensors as it goes."""
    return (each for link in table for each in link.load(theirs))


def saved(table: Iterable[Link], ours: Tensors, prefix: str = "") -> dict[str, NDArray[Any]]:
    """Returns the checkpoint's tensors, which are views of the weights where they can be."""
    return {prefix + name: value for link in table for name, value in link.save(ours)}


def with_any_prefix(tensors: Tensors, *prefixes: str) -> Tensors:
    """Returns a reader that finds a tensor under one of these prefixes, or under none."""

    def read(name: str) -> NDArray[np.float32]:
        for prefix in (*prefixes, ""):
            try:
                return tensors(prefix + name)
            except KeyError:
                continue
        raise KeyError(name)

    return read


def first_of(tensors: Tensors, *names: str) -> NDArray[np.float32]:
    """Returns the first of these tensors that exists."""
    for name in names:
        try:
            return tensors(name)
        except KeyError:
            continue
    raise KeyError(names[0])


def converted(
    ours: str,
    theirs: str,
    to_ours: Callable[[NDArray[Any]], NDArray[Any]],
    to_theirs: Callable[[NDArray[Any]], NDArray[Any]],
) -> Link:
    """Links one weight with one tensor, by a function and its inverse."""
    return Link(
        lambda read: iter([(ours, to_ours(read(theirs)))]),
        lambda read: iter([(theirs, to_theirs(read(ours)))]),
    )


def same(ours: str, theirs: str) -> Link:
    return converted(ours, theirs, np.asarray, np.asarray)


def transposed(ours: str, theirs: str, axes: Sequence[int] | None = None) -> Link:
    """Links a weight with a tensor whose `axes` it has. By default, they are reversed."""
    back = None if axes is None else np.argsort(axes).tolist()
    return converted(ours, theirs, lambda x: x.transpose(axes), lambda x: x.transpose(back))


def depthwise(ours: str, theirs: str) -> Link:
    """Links the kernel [1, width, dim, 1] with the tensor [dim, 1, width]."""
    return converted(
        ours,
        theirs,
        lambda x: x.transpose(1, 2, 0)[..., np.newaxis],
        lambda x: x[..., 0].transpose(2, 0, 1),
    )


def norm(ours: str, theirs: str) -> Table:
    yield same(f"{ours}.scale", f"{theirs}.weight")
    yield same(f"{ours}.bias", f"{theirs}.bias")


def linear(ours: str, *modules: str, unbiased: Sequence[str] = (), kernel_axes: int = 0) -> Link:
    """Links one Linear with these modules side by side.

    Those in `unbiased` have no bias, so ours must be zero. Pointwise convolutions have
    `kernel_axes` further axes of size 1.
    """

    def load(read: Tensors) -> Weights:
        matrices = [matrix_in(read, module) for module in modules]
        biases = [
            np.zeros(len(matrix), np.float32) if module in unbiased else read(f"{module}.bias")
            for module, matrix in zip(modules, matrices, strict=True)
        ]
        yield f"{ours}.kernel", (np.concatenate(matrices) if modules[1:] else matrices[0]).T
        yield f"{ours}.bias", np.concatenate(biases)

    def save(read: Tensors) -> Weights:
        matrices = np.split(read(f"{ours}.kernel").T, len(modules))
        biases = np.split(read(f"{ours}.bias"), len(modules))
        for module, matrix, bias in zip(modules, matrices, biases, strict=True):
            yield f"{module}.weight", matrix[(..., *[np.newaxis] * kernel_axes)]
            if module not in unbiased:
                yield f"{module}.bias", bias
            elif bias.any():
                raise UserError(
                    f"{ours}.bias is not zero, and transformers has no {module}.bias. Train with "
                    "such biases in train.freeze."
                )

    return Link(load, save)


def matrix_in(read: Tensors, module: str) -> NDArray[np.float32]:
    """Returns the weight of a dense layer or of a pointwise convolution, [outputs, inputs]."""
    matrix = read(f"{module}.weight")
    return matrix.reshape(matrix.shape[:2])


def batch_norm(ours: str, theirs: str, bias_before: str | None = None) -> Link:
    """Links a FixedBatchNorm, which has taken in the statistics and any bias before the norm.

    It is saved with a mean of 0 and a deviation of 1.
    """

    def load(read: Tensors) -> Weights:
        deviation = np.sqrt(read(f"{theirs}.running_var") + _BATCH_NORM_EPSILON)
        scale = read(f"{theirs}.weight") / deviation
        shift = (read(bias_before) if bias_before else 0) - read(f"{theirs}.running_mean")
        yield f"{ours}.scale", scale
        yield f"{ours}.bias", read(f"{theirs}.bias") + scale * shift

    def save(read: Tensors) -> Weights:
        yield f"{theirs}.weight", (scale := read(f"{ours}.scale"))
        yield f"{theirs}.bias", read(f"{ours}.bias")
        yield f"{theirs}.running_mean", np.zeros_like(scale)
        yield f"{theirs}.running_var", np.full_like(scale, 1 - _BATCH_NORM_EPSILON)
        yield f"{theirs}.num_batches_tracked", np.array(0, np.int64)
        if bias_before:
            yield bias_before, np.zeros_like(scale)

    return Link(load, save)


def logits(ours: str, theirs: str, order: Order, kernel_axes: int = 0) -> Table:
    """Links a Linear that has an output for each token."""
    yield converted(
        f"{ours}.kernel",
        f"{theirs}.weight",
        lambda x: in_our_order(x.reshape(x.shape[:2]), order, 0).T,
        lambda x: in_their_order(x.T, order)[(..., *[np.newaxis] * kernel_axes)],
    )
    yield by_token(f"{ours}.bias", f"{theirs}.bias", order, IMPOSSIBLE)


def by_token(ours: str, theirs: str, order: Order, absent: float) -> Link:
    """Links a weight with a row for each token. `absent` fills those that the checkpoint lacks."""
    return converted(
        ours, theirs, lambda x: in_our_order(x, order, absent), lambda x: in_their_order(x, order)
    )


def in_our_order(rows: NDArray[np.float32], order: Order, absent: float) -> NDArray[np.float32]:
    if len(rows) != sum(id is not None for id in order):
        raise ValueError(f"{len(rows)} rows, which is not one for each output")
    chosen = rows[[id or 0 for id in order]]
    chosen[[id is None for id in order]] = absent
    return chosen


def in_their_order(rows: NDArray[np.float32], order: Order) -> NDArray[np.float32]:
    places = {id: place for place, id in enumerate(order) if id is not None}
    return rows[[places[id] for id in range(len(places))]]
