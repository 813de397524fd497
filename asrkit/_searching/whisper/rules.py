"""Whisper's rules for what may be written next. They need only NumPy."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from asrkit._searching.whisper.tokens import END, TIMESTAMP_SECONDS, WhisperTokens

Logits = NDArray[np.float32]

_LATEST_FIRST_TIMESTAMP = round(1 / TIMESTAMP_SECONDS)


class Rule(Protocol):
    """A filter of one hypothesis's logits."""

    def apply(self, logits: Logits, ids: Sequence[int], /) -> None:
        """Changes [vocabulary] in place, given the ids written so far. -inf forbids a token."""


class Suppress:
    """Forbids some tokens everywhere, and others at the start."""

    def __init__(self, always: Sequence[int], first: Sequence[int]) -> None:
        self._always, self._first = (np.array(each, np.intp) for each in (always, first))

    def apply(self, logits: Logits, ids: Sequence[int]) -> None:
        logits[self._always] = -np.inf
        if not ids:
            logits[self._first] = -np.inf


class Timestamps:
    """Makes the text a series of segments, each between two timestamps, in the order of time."""

    def __init__(self, tokens: WhisperTokens) -> None:
        self._stamps, self._no_timestamps = tokens.timestamps, tokens.p.no_timestamps

    def apply(self, logits: Logits, ids: Sequence[int]) -> None:
        first = self._stamps.start
        stamps = logits[first : self._stamps.stop]
        logits[self._no_timestamps] = -np.inf
        if not ids:
            stamps[_LATEST_FIRST_TIMESTAMP + 1 :] = -np.inf
            self._forbid_text(logits, may_end=False)
            return
        latest = next((id - first for id in reversed(ids) if id in self._stamps), -1)
        if ids[-1] not in self._stamps:  # A segment has some length.
            stamps[: latest + 1] = -np.inf
        elif len(ids) == 1 or ids[-2] in self._stamps:  # One has just been opened.
            stamps[:] = -np.inf
        else:  # One has just been closed.
            stamps[:latest] = -np.inf
            self._forbid_text(logits, may_end=True)
        # A timestamp's probability is spread over its neighbours, so they compete as one.
        best_text = max(logits[:first].max(), logits[self._stamps.stop :].max(initial=-np.inf))
        if log_sum(stamps) > best_text:
            self._forbid_text(logits, may_end=False)

    def _forbid_text(self, logits: Logits, may_end: bool) -> None:
        logits[END + may_end : self._stamps.start] = logits[self._stamps.stop :] = -np.inf


def log_sum(logits: Logits) -> float:
    """Returns the logarithm of the sum of the exponentials."""
    if not np.isfinite(top := logits.max()):
        return float(top)
    # Without the floor, results too small for a normal float take many times as long.
    return float(top + np.log(np.exp(np.maximum(logits - top, -80)).sum()))
