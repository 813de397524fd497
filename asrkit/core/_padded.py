"""Batches of sequences, and the check of their shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base import late_tensorflow as tf
from asrkit._base.errors import UserError


class Padded(NamedTuple):
    """Sequences of different lengths. The padding may hold anything, even NaN."""

    values: tf.Tensor  # [batch, time, ...]
    lengths: tf.Tensor  # [batch], int32

    def mask(self) -> tf.Tensor:
        """Returns [batch, time], True at the valid frames and False in the padding."""
        return tf.range(tf.shape(self.values)[1]) < tf.expand_dims(self.lengths, 1)

    def zeroed(self) -> tf.Tensor:
        """Returns the values, with zeros in the padding."""
        mask = self.mask()
        for _ in range(len(self.values.shape) - 2):
            mask = tf.expand_dims(mask, -1)
        return tf.where(mask, self.values, tf.zeros([], self.values.dtype))

    @property
    def columns(self) -> Mapping[str, tf.Tensor]:
        """On a task's labels, the manifest's columns that `input.columns` names, [batch] each."""
        return _Columns(getattr(self, "_columns", {}))

    def with_columns(self, columns: Mapping[str, tf.Tensor]) -> Padded:
        """Returns the same sequences with these `columns`. A Padded made from them has none."""
        return _PaddedWithColumns(*self).set_columns(columns)


class _PaddedWithColumns(Padded):
    """Carries the columns beside the tuple, so that it still unpacks as values and lengths."""

    def set_columns(self, columns: Mapping[str, tf.Tensor]) -> Padded:
        self._columns = dict(columns)
        return self


class _Columns(dict[str, Any]):
    def __missing__(self, name: str) -> tf.Tensor:
        raise UserError(
            f"the task reads the column {name!r}, which input.columns does not name. Add it, as "
            f"in input.columns:{{{name!r}: 'NumberColumn'}}."
        )


def one_row(sequence: tf.Tensor) -> Padded:
    """Returns one sequence, [time, ...], as a batch of one row with no padding."""
    return Padded(tf.expand_dims(sequence, 0), tf.shape(sequence)[:1])


def stacked(rows: Sequence[NDArray[Any]]) -> Padded:
    """Returns one or more sequences as a batch of NumPy arrays, padded with zeros."""
    lengths = np.array([len(row) for row in rows], np.int32)
    values = np.zeros([len(rows), lengths.max(), *rows[0].shape[1:]], rows[0].dtype)
    for into, row in zip(values, rows, strict=True):
        into[: len(row)] = row
    return Padded(values, lengths)


def rows_of(x: Padded) -> list[NDArray[Any]]:
    """Returns a batch's rows as NumPy arrays, without their padding."""
    return [row[:length] for row, length in zip(*map(np.asarray, x), strict=True)]


def with_shape(value: tf.Tensor, name: str, axes: Sequence[int | str]) -> tf.Tensor:
    """Gives `value` the rank of `axes`, where a number is a required size and a word is any size.

    A last axis of size 1 beyond those is dropped. What is known when the graph is built is checked
    then, and the rest when it runs.
    """
    value, rank = tf.convert_to_tensor(value), len(axes)
    expected = tf.TensorShape([axis if isinstance(axis, int) else None for axis in axes])
    message = f"{name} must have shape [{', '.join(map(str, axes))}], but has shape"
    if value.shape.rank is None:
        shape = tf.shape(value)
        fits = (tf.size(shape) == rank) | (
            (tf.size(shape) == rank + 1) & tf.reduce_all(shape[rank:] == 1)
        )
        with tf.control_dependencies([tf.debugging.Assert(fits, [message, shape], summarize=9)]):
            return tf.ensure_shape(tf.reshape(value, tf.identity(shape)[:rank]), expected)
    if value.shape.is_compatible_with(expected.concatenate([1])):
        value = tf.squeeze(value, -1)
    if not value.shape.is_compatible_with(expected):
        actual = ", ".join("?" if size is None else str(size) for size in value.shape)
        raise ValueError(f"{message} [{actual}]")
    return value if value.shape.is_subtype_of(expected) else tf.ensure_shape(value, expected)


def checked(x: Padded, name: str, *inner_axes: int | str) -> Padded:
    """Returns `x` once its values are [batch, time, *inner_axes] and its lengths [batch], int32."""
    values = with_shape(x.values, name, ["batch", "time", *inner_axes])
    batch = "batch" if values.shape[0] is None else values.shape[0]
    lengths = with_shape(x.lengths, f"the lengths of {name}", [batch])
    return Padded(values, to_int32(lengths, f"the lengths of {name}"))


def within_bounds(x: Padded) -> Padded:
    """Returns `x` behind an assertion that each length is from 0 to the padded length."""
    time = tf.shape(x.values)[1]
    fits = tf.reduce_all((x.lengths >= 0) & (x.lengths <= time))
    message = ["the lengths", x.lengths, "must be between 0 and the padded length", time]
    with tf.control_dependencies([tf.debugging.Assert(fits, message)]):
        return Padded(x.values, tf.identity(x.lengths))


def to_int32(value: tf.Tensor, name: str) -> tf.Tensor:
    """Casts integers to int32. It saturates, so a huge value cannot wrap round to a valid one."""
    if not value.dtype.is_integer and value.shape.num_elements() != 0:
        raise ValueError(f"{name} must be integers, but are {value.dtype.name}")
    return value if value.dtype == tf.int32 else tf.saturate_cast(value, tf.int32)


def require_padded(value: object, method: str) -> Padded:
    """Returns what a method has returned, or raises a UserError if that is not a Padded."""
    if not isinstance(value, Padded):
        raise UserError(
            f"{method} must return a Padded(values, lengths), but gave a {type(value).__name__}"
        )
    return value
