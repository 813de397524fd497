"""Runs Whisper's decoder for many hypotheses at once, over one cache of keys and values."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core._bounded_shapes import padded_to, rounded_up
from asrkit.tasks.asr._whisper.head import Step, StepOutput, WhisperHead

StepFunction = Callable[[Step, tf.Tensor, list[tf.Tensor]], StepOutput]

_MOST_TOKENS = 64  # In one step. Where there is no kernel, each takes a copy of its window.
_ALIGNMENT = 64  # Bytes. TensorFlow needs it of the memory that it borrows.


class Context(NamedTuple):
    """What one hypothesis has read: its window, and the slot of each of its tokens in the cache."""

    window: int
    slots: tuple[int, ...] = ()


class Reading(NamedTuple):
    """The result of `CachedDecoder.read`."""

    contexts: list[Context]
    logits: NDArray[np.float32]  # [rows, vocabulary], after each row's last token, or after all.
    queries: list[tf.Tensor]  # Those of each StepOutput.


def step_signature(head: WhisperHead, input_dim: int) -> tuple[Any, ...]:
    """Returns the signature of the head's `step`."""
    numbers, table = (tf.TensorSpec([None] * rank, tf.int32) for rank in (1, 2))
    cache = [tf.TensorSpec([None, 2 * head.p.dim])] * head.p.num_blocks
    step, encoded = Step(numbers, numbers, table, numbers, numbers), [None, None, input_dim]
    return step, tf.TensorSpec(encoded), cache


class CachedDecoder:
    """The decoder at work on one batch of windows, [windows, time, dim].

    Each token's keys and values are written once, to a slot of the cache. A hypothesis is a list of
    slots, so those of a beam share their common start, and no step copies or reorders the cache.
    """

    def __init__(self, head: WhisperHead, step: StepFunction, encoded: tf.Tensor) -> None:
        self._step, self._encoded = step, encoded
        self._cache = _Cache(head.p.num_blocks, 2 * head.p.dim)
        self._free: list[int] = []

    def read(
        self, contexts: Sequence[Context], tokens: Sequence[Sequence[int]], all_logits: bool = False
    ) -> Reading:
        """Reads one or more further tokens for each context. Any other context is forgotten."""
        counts = [len(row) for row in tokens]
        fresh = self._take_slots(sum(counts), contexts)
        ends = list(itertools.accumulate(counts))
        contexts = [
            Context(window, (*slots, *fresh[end - count : end]))
            for (window, slots), count, end in zip(contexts, counts, ends, strict=True)
        ]
        table = np.zeros([len(contexts), max(len(each.slots) for each in contexts)], np.int32)
        for row, each in zip(table, contexts, strict=True):
            row[: len(each.slots)] = each.slots
        rows = np.repeat(np.arange(len(contexts)), counts)
        to_the_end = np.repeat(ends, counts) - np.arange(len(rows))
        positions = np.array([len(each.slots) for each in contexts])[rows] - to_the_end
        windows = np.array([each.window for each in contexts])[rows]
        flat = np.concatenate(tokens)

        logits, queries = [], []
        for first in range(0, len(rows), _MOST_TOKENS):
            part = slice(first, first + _MOST_TOKENS)
            places = np.arange(self._cache.size)
            places[fresh[part]] = self._cache.size + np.arange(len(fresh[part]))
            slots = places[table[rows[part], : positions[part].max() + 1]]
            wanted = np.flatnonzero((to_the_end[part] == 1) | all_logits)
            output = self._run(Step(flat[part], positions[part], slots, windows[part], wanted))
            self._cache.write(fresh[part], output.keys_values)
            logits.append(np.asarray(output.logits))
            queries.append(output.queries)
        return Reading(contexts, np.concatenate(logits), queries)

    def _run(self, arrays: Step) -> StepOutput:
        step = Step(*(tf.constant(each, tf.int32) for each in arrays))
        return self._step(step, self._encoded, self._cache.tensors)

    def _make_room(self, slots: int) -> None:
        if 3 * slots > 2 * self._cache.size:
            self._cache.grow(2 * slots)

    def _take_slots(self, count: int, contexts: Sequence[Context]) -> list[int]:
        if len(self._free) < count:
            used = set[int]().union(*(each.slots for each in contexts))
            self._make_room(len(used) + count)
            self._free = [slot for slot in range(self._cache.size) if slot not in used]
        taken = self._free[:count]
        del self._free[:count]
        return taken


class BoundedDecoder(CachedDecoder):
    """A CachedDecoder for XLA. It pads the windows, the tokens and the cache to a few sizes."""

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

    def _make_room(self, slots: int) -> None:
        size = rounded_up(slots, len(self._encoded) * self._longest, 4)
        if size > self._cache.size:
            self._cache.grow(size)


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
