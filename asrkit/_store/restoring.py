"""Moves values into a model's variables and out again, with no copy to spare."""

import ctypes
import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._base.parallel import cores, in_parallel
from asrkit._store.tensor_files import ALIGNMENT, aligned_floats

_LARGE = 2**16  # Values. A smaller weight is simply assigned.
_STRIPE = 128  # Rows that are transposed at a time, within the cache.


class Misfit(UserError):
    """A stored model lacks a weight, or has it in another shape."""

    def __init__(self, origin: str, name: str, shape: tf.TensorShape) -> None:
        super().__init__(
            f"{origin} has no {name} of shape {shape}. "
            "Has the model's code or params.txt changed since it was saved?"
        )
        self.name, self.shape = name, shape


def restore(
    variables: Mapping[str, tf.Variable], values: Iterable[tuple[str, Any]], origin: str
) -> None:
    """Assigns each variable the value of its name and shape, or raises Misfit.

    A variable may take over the memory of its value, which must then be left alone.
    """
    waiting = dict(variables)

    def large() -> Iterator[tuple[tf.Variable, NDArray[Any]]]:
        for name, value in values:
            if name in waiting and waiting[name].shape == value.shape:
                variable = waiting.pop(name)
                if variable.dtype == tf.float32 and math.prod(value.shape) >= _LARGE:
                    yield variable, np.asarray(value)
                else:
                    variable.assign(np.array(value))

    ready = in_parallel(lambda x: (x[0], _for_tensor(x[1])), large(), min(cores(), 4))
    for variable, value in ready:
        take_over(variable, value)
    for name, variable in waiting.items():
        raise Misfit(origin, name, variable.shape)


def laid_out(value: Any) -> NDArray[Any]:
    """Returns an array in row-major order that `take_over` can use: itself, or else a copy."""
    value = np.asarray(value)
    return _for_tensor(value) if _is_large(value) else np.array(value, order="C")


def take_over(variable: tf.Variable, value: NDArray[Any]) -> None:
    """Assigns a result of `laid_out`. On a CPU, a large one's memory becomes the variable's."""
    if variable.dtype == tf.float32 and _is_large(value):
        variable.assign(tf.experimental.dlpack.from_dlpack(value.__dlpack__()))
    else:
        variable.assign(value)


def release(variables: Iterable[tf.Variable]) -> None:
    """Frees the memory of variables, by letting those of one shape share a tensor of zeros."""
    zeros = functools.cache(tf.zeros)
    for variable in variables:
        variable.assign(zeros(tuple(variable.shape), variable.dtype), read_value=False)
    # glibc keeps what is freed for the thread that took it, so another would need as much again.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _is_large(value: NDArray[Any]) -> bool:
    return value.dtype == np.float32 and value.size >= _LARGE


def value_of(variable: tf.Variable) -> NDArray[Any]:
    """Returns a variable's value, read-only. On a CPU that is no copy, as `numpy()` makes."""
    if variable.dtype != tf.float32:
        return np.asarray(variable.numpy())
    with tf.device("CPU"):
        return np.asarray(memoryview(tf.identity(variable)))


def _for_tensor(value: NDArray[Any]) -> NDArray[np.float32]:
    """Returns the values in memory that a tensor can take over: their own, or else a copy."""
    is_whole = value.flags.c_contiguous and value.flags.writeable
    if is_whole and value.dtype == np.float32 and value.ctypes.data % ALIGNMENT == 0:
        return value
    copy = aligned_floats(value.shape)
    if value.ndim != 2 or value.strides[0] >= value.strides[1]:
        copy[...] = value
        return copy
    # Its rows have some spare length, or a column would fall in one set of the cache.
    stripe = np.empty([_STRIPE, len(value) + 16], np.float32)[:, : len(value)]
    for first in range(0, value.shape[1], _STRIPE):
        rows = value.T[first : first + _STRIPE]
        stripe[: len(rows)] = rows
        copy[:, first : first + _STRIPE] = stripe[: len(rows)].T
    return copy
