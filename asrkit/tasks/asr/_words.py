"""From tokens at their frames to words with times and confidence."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from asrkit._text.transcripts import Word
from asrkit.ops._found import Token

_REACH_SECONDS = 0.6  # How far a word may stretch from the frames of its tokens.
_PAUSE_SECONDS = 0.12  # Longer than the silence within a word, before a p, t or k.
_QUIET_DECIBELS = 30  # Below the word's peak.


@dataclasses.dataclass
class _Spike:
    word: str
    first: int  # Frames of features.
    end: int
    log_prob: float


class WordTimer:
    """A model emits a token in a frame or two, anywhere in its word. Loudness finds the edges."""

    def __init__(self, spellings: Sequence[str], frame_seconds: float, stride: float) -> None:
        """`stride` is the frames of features in an encoded one."""
        self._spellings, self._frame_seconds, self._stride = spellings, frame_seconds, stride
        self._reach = math.ceil(_REACH_SECONDS / frame_seconds)
        self._pause = _PAUSE_SECONDS / frame_seconds

    def words(self, tokens: Sequence[Token], loudness: NDArray[np.float32]) -> tuple[Word, ...]:
        spikes = list(self._spikes(tokens, len(loudness)))
        cuts = [
            0,
            *(_quietest(loudness, a, b) for a, b in itertools.pairwise(spikes)),
            len(loudness),
        ]
        words, reached = [], 0.0
        for spike, before, after in zip(spikes, cuts, cuts[1:], strict=False):
            first, end = self._edges(loudness, spike, before, after)
            # Words that share a frame follow each other, each with some length.
            start = max(round(first * self._frame_seconds, 3), reached)
            reached = round(max(end * self._frame_seconds, start + 0.001), 3)
            words.append(Word(spike.word, start, reached, round(math.exp(spike.log_prob), 4)))
        return tuple(words)

    def _spikes(self, tokens: Sequence[Token], frames: int) -> Iterator[_Spike]:
        spike = None
        for id, first, last, log_prob in tokens:
            first, end = (min(int(each * self._stride), frames) for each in (first, last + 1))
            for number, letters in enumerate(self._spellings[id].split(" ")):
                if number and spike:
                    yield spike
                    spike = None
                if letters:
                    spike = spike or _Spike("", min(first, frames - 1), end, 0.0)
                    spike.word, spike.end = spike.word + letters, end
                    spike.log_prob += min(log_prob, 0)
        if spike:
            yield spike

    def _edges(
        self, loudness: NDArray[np.float32], spike: _Spike, before: int, after: int
    ) -> tuple[int, int]:
        low, high = max(spike.first - self._reach, 0), spike.end + self._reach
        own = loudness[(first := max(low, before)) : min(high, after)]
        if not len(own):
            return before, after
        floor, peak = loudness[low:high].min(), own.max()
        loud = np.flatnonzero(own >= max(peak - _QUIET_DECIBELS, floor + (peak - floor) / 4))
        # What lies beyond a pause is a noise or a missed word, unless the tokens are there too.
        runs = np.split(first + loud, np.flatnonzero(np.diff(loud) > self._pause) + 1)
        gaps = [max(run[0] - spike.end, spike.first - run[-1], 0) for run in runs]
        nearest = [run for run, gap in zip(runs, gaps, strict=True) if gap == min(gaps)]
        return int(nearest[0][0]), int(nearest[-1][-1]) + 1


def _quietest(loudness: NDArray[np.float32], a: _Spike, b: _Spike) -> int:
    """Where one word gives way to the next."""
    return a.end + int(loudness[a.end : b.first].argmin()) if a.end < b.first else b.first
