"""Whisper's cached decoder as TensorFlow runs it: on a CPU, and under XLA."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._searching.whisper.cache import CachedDecoder, Step, StepOutput
from asrkit.core._bounded_shapes import padded_to, rounded_up
from asrkit.tasks.asr._whisper.head import WhisperHead

StepFunction = Callable[[Step, tf.Tensor, list[tf.Tensor]], StepOutput]

_ALIGNMENT = 64  # Bytes. TensorFlow needs it of the memory that it borrows.


def step_signature(head: WhisperHead, input_dim: int) -> tuple[Any, ...]:
    """Returns the signature of the head's `step`."""
    numbers, table = (tf.TensorSpec([None] * rank, tf.int32) for rank in (1, 2))
    cache = [tf.TensorSpec([None, 2 * head.p.dim])] * head.p.num_blocks
    step, encoded = Step(numbers, numbers, table, numbers, numbers), [None, None, input_dim]
    return step, tf.TensorSpec(encoded), cache


class TracedDecoder(CachedDecoder):
    """Runs a graph of the head's `step` on a batch of windows, [windows, time, dim]."""

    def __init__(self, head: WhisperHead, step: StepFunction, encoded: tf.Tensor) -> None:
        super().__init__()
        self._step, self._encoded = step, encoded
        self._cache = _Cache(head.p.num_blocks, 2 * head.p.dim)

    def run_step(self, step: Step, fresh: list[int]) -> StepOutput:
        output = self._run(step)
        self._cache.write(fresh, output.keys_values)
        return output

    def grow(self, size: int) -> None:
        self._cache.grow(size)
        self.size = self._cache.size

    def _run(self, arrays: Step) -> StepOutput:
        step = Step(*(tf.constant(each, tf.int32) for each in arrays))
        return self._step(step, self._encoded, self._cache.tensors)


class BoundedDecoder(TracedDecoder):
    """A decoder for XLA. It pads the windows, the tokens and the cache to a few sizes."""

    def __init__(self, head: WhisperHead, step: StepFunction, encoded: tf.Tensor) -> None:
        self._longest, spare = head.p.max_tokens, _few(len(encoded)) - len(encoded)
        super().__init__(head, step, tf.pad(encoded, [[0, spare], [0, 0], [0, 0]]))

    def _run(self, arrays: Step) -> StepOutput:
        count = len(arrays.tokens)
        size = _few(max(count, len(self._encoded)))
        padded = Step(*(padded_to(each, size) for each in arrays))
        logits, keys_values, queries = super()._run(
            padded._replace(slots=padded_to(arrays.slots, size, self._longest))
        )
        return StepOutput(logits[: len(arrays.wanted)], keys_values[:, :count], queries[:, :count])

    def make_room(self, slots: int) -> None:
        size = rounded_up(slots, len(self._encoded) * self._longest, 4)
        if size > self.size:
            self.grow(size)


def _few(count: int) -> int:
    """Rounds a number of windows or tokens up to 1, 8, 32, 64 and so on."""
    return next((each for each in (1, 8) if count <= each), rounded_up(count, 32))


class _Cache:
    """Each block's keys and values, [size, width].

    TensorFlow copies a tensor in order to change it. So on a CPU, these are views of a NumPy array.
    """

    def __init__(self, blocks: int, width: int) -> None:
        self.size, self._width = 0, width
        self._array = None
        if not tf.config.get_visible_devices("GPU"):
            self._array = np.zeros([blocks, 0, width], np.float32)
        self.tensors = [tf.zeros([0, width])] * blocks

    def grow(self, size: int) -> None:
        """Makes room for at least this many slots."""
        old, self.size = self.size, -(-size // _ALIGNMENT) * _ALIGNMENT
        if self._array is None:
            self.tensors = [tf.pad(x, [[0, self.size - old], [0, 0]]) for x in self.tensors]
            return
        count = len(self._array) * self.size * self._width
        memory = np.zeros(count + _ALIGNMENT, np.float32)
        aligned = memory[-memory.ctypes.data % _ALIGNMENT // memory.itemsize :][:count]
        array = aligned.reshape([len(self._array), self.size, self._width])
        array[:, :old], self._array = self._array, array
        self.tensors = [tf.experimental.dlpack.from_dlpack(x.__dlpack__()) for x in array]

    def write(self, slots: list[int], values: tf.Tensor) -> None:
        """Stores [blocks, slots, width]."""
        if self._array is not None:
            self._array[:, slots] = values
            return
        indices, pairs = np.reshape(slots, [-1, 1]), zip(self.tensors, values, strict=True)
        self.tensors = [tf.tensor_scatter_nd_update(old, indices, new) for old, new in pairs]
