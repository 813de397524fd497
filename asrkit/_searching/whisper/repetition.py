"""Finds the loops into which Whisper falls, and tells them from what was really repeated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrkit._searching.whisper.rules import Logits
from asrkit._searching.whisper.tokens import END, WhisperTokens

_LONGEST_PERIOD = 100  # Tokens.
_LEAST_TOKENS = 12  # In all the copies together,
_LEAST_COPIES, _LONG_PERIOD = 3, 8  # of which a phrase of this many tokens needs only two.
_FASTEST_COPY_SECONDS = 0.15  # Nobody repeats a syllable faster,
_FASTEST_TOKEN_SECONDS = 0.03  # or says a token faster, even in a script of single bytes.
_CHECK_EVERY = 8  # Tokens.


class Repeat(NamedTuple):
    """A run of tokens that is one phrase over and over."""

    start: int
    end: int
    period: int

    @property
    def copies(self) -> int:
        return (self.end - self.start) // self.period

    def can_be_said_in(self, seconds: float) -> bool:
        each = max(_FASTEST_COPY_SECONDS, _FASTEST_TOKEN_SECONDS * self.period)
        return self.copies * each <= seconds


def longest_repeat(ids: Sequence[int]) -> Repeat | None:
    """Returns the repeat with the most tokens after its first copy, if any is long enough."""
    tokens, best, most = np.array(ids), None, 0
    for period in range(1, min(len(ids) // 2, _LONGEST_PERIOD) + 1):
        is_same = tokens[period:] == tokens[:-period]
        runs = np.flatnonzero(np.diff(is_same, prepend=False, append=False)).reshape(-1, 2)
        if not len(runs):
            continue
        start, end = runs[np.diff(runs).argmax()].tolist()
        found = Repeat(start, end + period, period)
        has_enough = found.copies >= (2 if period >= _LONG_PERIOD else _LEAST_COPIES)
        if has_enough and found.end - start >= _LEAST_TOKENS and end - start > most:
            best, most = found, end - start
    return best


def first_copy(repeat: Repeat, count: int) -> list[int]:
    """Returns the positions among `count` tokens that remain when a repeat is said only once.

    If it runs to the end, the copy that was cut short goes too.
    """
    end = count if repeat.end == count else repeat.start + repeat.copies * repeat.period
    return [*range(repeat.start + repeat.period), *range(end, count)]


class StopLoops:
    """The Rule that ends a text once it has a repeat that could not be said in `seconds`."""

    def __init__(self, tokens: WhisperTokens, seconds: float) -> None:
        self._tokens, self._seconds = tokens, seconds

    def apply(self, logits: Logits, ids: Sequence[int]) -> None:
        if len(ids) % _CHECK_EVERY:
            return
        ids = self._tokens.text_ids(ids)
        if len(ids) - len(set(ids)) < _LEAST_TOKENS:  # The usual case, and quick to see.
            return
        if (repeat := longest_repeat(ids)) and not repeat.can_be_said_in(self._seconds):
            logits[:] = -np.inf
            logits[END] = 0
