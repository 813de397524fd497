"""Keeps a head's searcher, which holds a copy of its weights, for as long as they stay the same."""

from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._searching.searchers import FrameSearcher, refusing_nan
from asrkit.core import named_weights
from asrkit.tasks.asr._head import FrameHead


class SearcherCache:
    """The searcher of a FrameHead, which is made again when the head's weights have changed."""

    def __init__(self, head: FrameHead) -> None:
        self._head = head
        self._last: tuple[FrameSearcher | None, list[NDArray[Any]]] = None, []

    def current(self, required: bool) -> FrameSearcher | None:
        """Returns the searcher. Unless it is required, the head may decline to make one."""
        # Views, not copies. While one is held, a change to its variable goes to new memory.
        tensors = map(tf.convert_to_tensor, named_weights(self._head).values())
        weights = [
            np.asarray(each if _is_elsewhere(each) else memoryview(each)) for each in tensors
        ]
        searcher, made_for = self._last
        if searcher and all(map(_is_same, weights, made_for)):
            return searcher
        try:
            with refusing_nan():
                searcher = self._head.make_frame_searcher()
        except UserError:
            if required:
                raise
            return None
        self._last = searcher, weights
        return searcher


def _is_elsewhere(tensor: tf.Tensor) -> bool:
    """Returns whether a tensor's memory is a device's, or of a type that Python cannot view."""
    return "CPU" not in tensor.backing_device or tensor.dtype != tf.float32


def _is_same(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.ctypes.data == b.ctypes.data or np.array_equal(a, b)
