"""Runs Whisper's decoder for many hypotheses at once, over one cache of keys and values."""

import abc
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_TOKENS = 64  # In one step. Where there is no kernel, each takes a copy of its window.


class Step(NamedTuple):
    """Tokens for the decoder to read: a flat list, from any number of hypotheses. All are int32."""

    tokens: Any  # [count]
    positions: Any  # [count]
    slots: Any  # [count, longest]: where each token's text so far lies. See cached_attention.
    windows: Any  # [count]: the row of the encoded batch to which each attends.
    wanted: Any  # The indices of the tokens whose logits are needed.


class StepOutput(NamedTuple):
    """What the decoder computes in a Step."""

    logits: Any  # [wanted, vocabulary]
    keys_values: Any  # [blocks, count, 2 * dim], for the cache.
    queries: Any  # [blocks, count, dim]: those of cross-attention, for word times.


class Context(NamedTuple):
    """What one hypothesis has read: its window, and the slot of each of its tokens in the cache."""

    window: int
    slots: tuple[int, ...] = ()


class Reading(NamedTuple):
    """The result of `CachedDecoder.read`."""

    contexts: list[Context]
    logits: NDArray[np.float32]  # [rows, vocabulary], after each row's last token, or after all.
    queries: list[Any]  # Those of each StepOutput.


class CachedDecoder(abc.ABC):
    """The decoder at work on one batch of windows, [windows, time, dim].

    Each token's keys and values are written once, to a slot of the cache. A hypothesis is a list of
    slots, so those of a beam share their common start, and no step copies or reorders the cache.
    """

    steps_windows_alone = False  # Whether a Step may have only one window's tokens.

    def __init__(self) -> None:
        self.size = 0  # Of the cache, in slots.
        self._free: list[int] = []

    @abc.abstractmethod
    def run_step(self, step: Step, fresh: list[int]) -> StepOutput:
        """Runs the decoder, and writes each token's keys and values to its `fresh` slot.

        In `step.slots`, `size + n` stands for the step's own token n.
        """

    @abc.abstractmethod
    def grow(self, size: int) -> None:
        """Makes room for at least this many slots, and sets `size`."""

    def make_room(self, slots: int) -> None:
        """Grows the cache if this many slots would nearly fill it."""
        if 3 * slots > 2 * self.size:
            self.grow(2 * slots)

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
        for part in self._parts(windows):
            places = np.arange(self.size)
            places[fresh[part]] = self.size + np.arange(len(fresh[part]))
            slots = places[table[rows[part], : positions[part].max() + 1]]
            wanted = np.flatnonzero((to_the_end[part] == 1) | all_logits)
            step = Step(flat[part], positions[part], slots, windows[part], wanted)
            output = self.run_step(step, fresh[part])
            logits.append(np.asarray(output.logits))
            queries.append(output.queries)
        return Reading(contexts, np.concatenate(logits), queries)

    def _parts(self, windows: NDArray[np.intp]) -> Iterator[slice]:
        """Yields the tokens of each step, given the window of each token."""
        changes = np.flatnonzero(np.diff(windows)) + 1
        starts = [0, *changes] if self.steps_windows_alone else [0]
        for start, end in itertools.pairwise([*starts, len(windows)]):
            for first in range(start, end, _MOST_TOKENS):
                yield slice(first, min(first + _MOST_TOKENS, end))

    def _take_slots(self, count: int, contexts: Sequence[Context]) -> list[int]:
        if len(self._free) < count:
            used = set[int]().union(*(each.slots for each in contexts))
            self.make_room(len(used) + count)
            self._free = [slot for slot in range(self.size) if slot not in used]
        taken = self._free[:count]
        del self._free[:count]
        return taken
