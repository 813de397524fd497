"""Cuts a long recording into windows at its quiet moments, and joins their words again."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._text.transcripts import Word
from asrkit.core._loudness import loudness

Samples = NDArray[np.float32]

_PAUSE_SECONDS = 0.2  # All of a clear one is near the quietest, and well below the loudest.
_ABOVE_FLOOR_DECIBELS, _BELOW_PEAK_DECIBELS = 10, 15
_LEAST_OVERLAP_SECONDS = 1.5  # Or a fifth of the window. The most is twice that.
_SEARCH_SECONDS = 6  # For a window's end. Or 0.3 of the window.


class Recording(NamedTuple):
    parts: Callable[[], Iterable[Samples]]  # Reads it from the start.
    num_samples: int
    rate: int

    @property
    def seconds(self) -> float:
        return self.num_samples / self.rate


class Window(NamedTuple):
    start: float  # Seconds.
    end: float
    samples: Samples


class AudioReader:
    """A recording that is read forwards, and forgotten behind the last start."""

    def __init__(self, recording: Recording) -> None:
        self._parts, self._rate = iter(recording.parts()), recording.rate
        self._first, self._held = 0, np.zeros(0, np.float32)

    def window(self, start: int, end: int) -> Window:
        while True:
            behind = min(start - self._first, len(self._held))
            self._first, self._held = self._first + behind, self._held[behind:]
            if self._first + len(self._held) >= end or (part := next(self._parts, None)) is None:
                return Window(start / self._rate, end / self._rate, self._held[: end - start])
            self._held = np.concatenate([self._held, part]) if len(self._held) else part


def cut(
    recording: Recording, seconds: float, overlapping: bool, at_pauses: bool = False
) -> Iterator[Window]:
    """Each is at most `seconds` long. Where they lie depends on the audio alone.

    With `at_pauses`, a window ends early at a clear pause, and then needs no overlap.
    """
    rate, tape, start = recording.rate, AudioReader(recording), 0
    size, search = int(seconds * rate), int(min(0.3 * seconds, _SEARCH_SECONDS) * rate)
    overlap = int(min(seconds / 5, _LEAST_OVERLAP_SECONDS) * rate)
    while start + size < recording.num_samples:
        samples = tape.window(start, min(start + size + rate, recording.num_samples)).samples
        pause = _first_pause(samples[:size], rate) if at_pauses else None
        end = pause or _lull(samples, rate, size - search, size)
        yield tape.window(start, start + end)
        needs_overlap = overlapping and not pause
        start += _lull(samples, rate, end - 2 * overlap, end - overlap) if needs_overlap else end
    yield tape.window(start, recording.num_samples)


def _first_pause(samples: Samples, rate: int) -> int | None:
    """Its middle, if that is past the first quarter."""
    step = rate // 50
    decibels = loudness(samples, step)[step // 2 :: step]
    floor, peak = np.quantile(decibels, [0.1, 0.99])
    is_quiet = decibels < min(floor + _ABOVE_FLOOR_DECIBELS, peak - _BELOW_PEAK_DECIBELS)
    runs = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2) * step
    middles = (int(a + b) // 2 for a, b in runs if b - a >= _PAUSE_SECONDS * rate)
    return next((each for each in middles if each > len(samples) // 4), None)


def _lull(samples: Samples, rate: int, first: int, end: int) -> int:
    """The quietest place between those two."""
    half = int(_PAUSE_SECONDS * rate) // 2
    before = min(half, first)
    heard = loudness(samples[first - before : end + half], 2 * half)
    return first + int(heard[before:][: end - first].argmin())


class Joiner:
    """Of two windows that overlap, each gives the words whose middles lie on its side of a seam.

    The seam is as far as can be from the middle of any word in either. So the two agree on each
    word's side, although their times for it differ a little.
    """

    def __init__(self) -> None:
        self._words: list[Word] = []
        self._end = 0.0

    def add(self, window: Window, words: Sequence[Word]) -> None:
        new = [_timed(w, window.start + w.start, window.start + w.end) for w in words]
        if window.start < self._end:
            old = itertools.takewhile(lambda w: _middle(w) > window.start, reversed(self._words))
            middles = [each for each in map(_middle, [*old, *new]) if each < self._end]
            gaps = itertools.pairwise(sorted([window.start, *middles, self._end]))
            seam = sum(max(gaps, key=lambda gap: gap[1] - gap[0])) / 2
            while self._words and _middle(self._words[-1]) >= seam:
                self._words.pop()
            new = [word for word in new if _middle(word) >= seam]
        for word in new:
            start = max(word.start, self._words[-1].end if self._words else 0.0)
            self._words.append(_timed(word, start, max(word.end, start + 0.001)))
        self._end = window.end

    def words(self) -> tuple[Word, ...]:
        return tuple(self._words)


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2


def _timed(word: Word, start: float, end: float) -> Word:
    return dataclasses.replace(word, start=round(start, 3), end=round(end, 3))
