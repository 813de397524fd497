"""Inference on a GPU, where XLA compiles each shape anew, so batches are padded to a few."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.core._graphs import compiled
from asrkit.core._padded import Padded
from asrkit.core._program import Program, explaining_damaged_cache

_LEAST_FRAMES, _FRAMES_AT_ONCE = 512, 16384


def compiles_inference() -> bool:
    """Returns whether XLA compiles the models that are known to allow it."""
    return bool(tf.config.get_visible_devices("GPU"))


def compiled_by_xla(function: Callable[..., Any], *signature: Any) -> Callable[..., Any]:
    """Returns a function that is traced once, and compiled for each shape that it is given."""
    program = Program(function)
    return explaining_damaged_cache()(compiled(lambda *each: program(*each), *signature))


def rounded_up(size: int, least: int, factor: int = 2) -> int:
    """Returns the first of least, least * factor, least * factor^2 and so on that holds `size`."""
    while least < size:
        least *= factor
    return least


def padded_to(array: Any, *sizes: int) -> Any:
    """Pads the first axes of a NumPy array with zeros."""
    return np.pad(
        array,
        [
            (0, x - y)
            for x, y in zip((*sizes, *array.shape[len(sizes) :]), array.shape, strict=True)
        ],
    )


def in_few_shapes(encode: Callable[[Padded], Any], features: Padded) -> Any:
    """Applies a function of rows to a batch in parts, with one shape for each doubling of the time.

    The function returns any structure of tensors whose first axis is the batch.
    """
    values, lengths = map(np.asarray, features)
    time = rounded_up(values.shape[1], _LEAST_FRAMES)
    rows, parts = max(_FRAMES_AT_ONCE // time, 1), []
    for at in range(0, len(lengths), rows):
        own = (
            padded_to(values[at : at + rows], rows, time),
            padded_to(lengths[at : at + rows], rows),
        )
        parts.append(encode(Padded(*map(tf.constant, own))))
    return tf.nest.map_structure(lambda *each: np.concatenate(each)[: len(lengths)], *parts)
