"""Cuts a long recording into windows at its quiet moments, and joins their words again."""

import bisect
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._decoding.voice_activity import VoiceActivity
from asrkit._text.transcripts import Word
from asrkit.core._loudness import loudness

Samples = NDArray[np.float32]

_PAUSE_SECONDS = 0.2  # A clear pause is this long, near the floor and well below the peak.
_ABOVE_FLOOR_DECIBELS, _BELOW_PEAK_DECIBELS = 10, 15
_LEAST_OVERLAP_SECONDS = 1.5  # Or a fifth of the window. The most is twice that.
_AMPLE_SECONDS = 1  # A longer pause is no better a place to cut.
_SEARCH_SECONDS = 6  # For a window's end. Or 0.3 of the window.


class Recording(NamedTuple):
    """Mono audio that may be too long to hold in memory."""

    parts: Callable[[], Iterable[Samples]]  # Reads it from the start.
    num_samples: int
    rate: int

    @property
    def seconds(self) -> float:
        return self.num_samples / self.rate


class Window(NamedTuple):
    """A stretch of a recording."""

    start: float  # Seconds.
    end: float
    samples: Samples


class AudioReader:
    """Reads windows of a recording in order, and keeps no samples from before the last one."""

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
    """Yields windows of at most `seconds`. Where they lie depends on the audio alone.

    With `at_pauses`, a window ends early at a clear pause, and then needs no overlap.
    """
    return _cut(recording, seconds, overlapping, _first_pause if at_pauses else None, 0)


def cut_at_longest_pauses(
    recording: Recording, seconds: float, overlapping: bool
) -> Iterator[Window]:
    """Yields windows that end in the longest pause of their second half, where a sentence may.

    One that has no pause there ends as those of `cut` do. The last is never a mere scrap.
    """
    return _cut(recording, seconds, overlapping, _longest_pause, seconds / 6)


def cut_in_pieces(samples: Samples, rate: int, seconds: float) -> list[Window]:
    """Returns a clip as consecutive windows of at most `seconds`."""
    recording = Recording(lambda: [samples], len(samples), rate)
    return list(cut_at_longest_pauses(recording, seconds, overlapping=False))


def _cut(
    recording: Recording,
    seconds: float,
    overlapping: bool,
    find_pause: Callable[[Samples, int], int | None] | None,
    least_last_seconds: float,
) -> Iterator[Window]:
    rate, reader, start = recording.rate, AudioReader(recording), 0
    most, search = int(seconds * rate), int(min(0.3 * seconds, _SEARCH_SECONDS) * rate)
    overlap = int(min(seconds / 5, _LEAST_OVERLAP_SECONDS) * rate)
    while start + most < recording.num_samples:
        size = min(most, recording.num_samples - start - int(least_last_seconds * rate))
        samples = reader.window(start, min(start + size + rate, recording.num_samples)).samples
        pause = find_pause(samples[:size], rate) if find_pause else None
        end = pause or quietest_sample(samples, rate, size - search, size)
        yield reader.window(start, start + end)
        needs_overlap = overlapping and not pause
        start += (
            quietest_sample(samples, rate, end - 2 * overlap, end - overlap)
            if needs_overlap
            else end
        )
    yield reader.window(start, recording.num_samples)


def _first_pause(samples: Samples, rate: int) -> int | None:
    """Returns the middle of the first clear pause after the first quarter of the samples."""
    step = rate // 50
    middles = ((a + b) // 2 for a, b in _pauses(_is_quiet(samples, step), step, rate))
    return next((each for each in middles if each > len(samples) // 4), None)


def _longest_pause(samples: Samples, rate: int) -> int | None:
    """Returns the middle of the longest pause in the second half, by loudness or by voice."""
    step, half = rate // 50, len(samples) // 2
    is_quiet, is_voice = _is_quiet(samples, step), VoiceActivity(samples, rate).is_possible
    is_quiet |= ~is_voice[np.arange(len(is_quiet)) * len(is_voice) // len(is_quiet)]
    is_quiet[: half // step] = False
    # Of those that are long enough to end a sentence, the last gives the fewest windows.
    ranked = [(min(b - a, _AMPLE_SECONDS * rate), a, b) for a, b in _pauses(is_quiet, step, rate)]
    return sum(max(ranked)[1:]) // 2 if ranked else None


def _is_quiet(samples: Samples, step: int) -> NDArray[np.bool_]:
    """Returns, for each `step` samples, whether they are near the floor and far below the peak."""
    decibels = loudness(samples, step)[step // 2 :: step]
    floor, peak = np.quantile(decibels, [0.1, 0.99])
    return decibels < min(floor + _ABOVE_FLOOR_DECIBELS, peak - _BELOW_PEAK_DECIBELS)


def _pauses(is_quiet: NDArray[np.bool_], step: int, rate: int) -> list[tuple[int, int]]:
    """Returns the first and the end sample of each long enough run of quiet steps."""
    runs = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2) * step
    return [(a, b) for a, b in runs.tolist() if b - a >= _PAUSE_SECONDS * rate]


def quietest_sample(samples: Samples, rate: int, first: int, end: int) -> int:
    """Returns the index of the quietest moment from `first` up to `end`."""
    half = int(_PAUSE_SECONDS * rate) // 2
    before = min(half, first)
    decibels = loudness(samples[first - before : end + half], 2 * half)
    return first + int(decibels[before:][: end - first].argmin())


class WordJoiner:
    """Joins the words of consecutive windows into one sequence.

    Of two that overlap, each gives the words whose middles lie on its side of a seam.
    The seam is as far as can be from the middle of any word in either. So the two agree on each
    word's side, although their times for it differ a little.
    """

    def __init__(self) -> None:
        self._words: list[Word] = []
        self._end, self._num_taken = 0.0, 0

    def add(self, window: Window, words: Sequence[Word]) -> None:
        new = [shifted(word, window.start) for word in words]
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

    def take_settled(self) -> list[Word]:
        """Returns the words that no later window can change, but for those returned before."""
        first, limit = self._num_taken, self._end - 2 * _LEAST_OVERLAP_SECONDS
        self._num_taken = bisect.bisect_left(self._words, limit, first, key=_middle)
        return self._words[first : self._num_taken]

    def words(self) -> tuple[Word, ...]:
        return tuple(self._words)


def shifted(word: Word, seconds: float) -> Word:
    """Returns a word that is this much later."""
    return _timed(word, seconds + word.start, seconds + word.end)


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2


def _timed(word: Word, start: float, end: float) -> Word:
    return dataclasses.replace(word, start=round(start, 3), end=round(end, 3))
