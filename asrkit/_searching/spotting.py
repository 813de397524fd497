"""Finds keywords in audio of any length, from the scores of a window that slides over it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._text.keywords import keywords_in
from asrkit._text.transcripts import Transcript, Word
from asrkit.core import LiveTranscript, Padded, SpottingTranscriber
from asrkit.core._padded import rows_of
from asrkit.core._vocabulary import RESERVED

Floats = NDArray[np.float32]

_SMOOTHED = 5  # A keyword's confidence is its mean probability in this many windows in a row.
_APART_SECONDS = 0.5  # A hit is the most confident of all that lie this near it.
_LEAST_SECONDS = 0.2  # Of a hit.


class Sliding(NamedTuple):
    """How a model's windows lie on the audio, in samples, and the confidence that makes a hit."""

    window: int
    step: int
    threshold: float


class KeywordSpotter(SpottingTranscriber):
    """Its features are samples. Audio is taken to have silence before and after it."""

    window_seconds = 60

    def __init__(
        self, score: Callable[[Floats], Any], tokens: Sequence[str], rate: int, sliding: Sliding
    ) -> None:
        """`score` maps [samples] to each whole window's log probabilities, [windows, tokens]."""
        self.score, self.rate, self.sliding = score, rate, sliding
        self.keywords, self.threshold = tokens[len(RESERVED) :], sliding.threshold
        if not (isinstance(self.threshold, int | float) and 0 < self.threshold <= 1):
            raise UserError(f"threshold must be above 0 and at most 1, but is {self.threshold!r}")

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        streams = [self.open() for _ in range(len(features.lengths))]
        for stream, row in zip(streams, rows_of(features), strict=True):
            stream.add(row)
        return [each.finish() for each in streams]

    def align(self, features: Padded, texts: Sequence[str]) -> list[Transcript | None]:
        raise UserError("a keyword spotter cannot align a text")

    def open(self) -> "_Listener":
        return _Listener(self)

    def at_threshold(self, threshold: float) -> "KeywordSpotter":
        other = copy.copy(self)
        other.threshold = threshold
        return other

    def keywords_in(self, text: str) -> list[str]:
        return keywords_in(text, self.keywords)


class _Listener(LiveTranscript):
    """One stream. It keeps only the samples and the scores that undecided windows need."""

    def __init__(self, spotter: KeywordSpotter) -> None:
        self._spotter, (self._window, self._step, _) = spotter, spotter.sliding
        self._apart = round(_APART_SECONDS * spotter.rate / self._step)
        self._reach = self._apart + _SMOOTHED // 2  # The windows on each side that decide on one.
        self._samples, self._heard = np.zeros(self._window, np.float32), 0
        self._chances = np.zeros([self._reach, len(spotter.keywords)], np.float32)
        self._first = -self._reach  # The number of the window that `_chances` starts with.
        self._hits: list[Word] = []
        self.settled = self.pending = ""

    def add(self, features: Floats) -> None:
        self._heard += len(features)
        self._advance(features[:, 0])

    @classmethod
    def add_to_each(
        cls, transcripts: Sequence[Self], features: Sequence[Floats]
    ) -> list[list[Transcript]]:
        ended = []
        for each, samples in zip(transcripts, features, strict=True):
            each.add(samples)
            ended.append([Transcript(hit.word, (hit,)) for hit in each._hits])
            each._hits, each.settled = [], ""
        return ended

    def finish(self) -> Transcript:
        if self._heard:
            self._advance(np.zeros(self._window + self._reach * self._step, np.float32))
        return Transcript(self.settled, tuple(self._hits))

    def _advance(self, samples: Floats) -> None:
        self._samples = np.concatenate([self._samples, samples])
        if (count := (len(self._samples) - self._window) // self._step + 1) <= 0:
            return
        scores = self._spotter.score(self._samples[: self._window + (count - 1) * self._step])
        self._samples = self._samples[count * self._step :]
        self._chances = np.concatenate([self._chances, np.exp(scores)[:, len(RESERVED) :]])
        if (decided := len(self._chances) - 2 * self._reach) <= 0:
            return
        smoothed = sliding_window_view(self._chances, _SMOOTHED, axis=0).mean(2)
        near = sliding_window_view(smoothed.max(1), 2 * self._apart + 1)
        is_hit = (near.argmax(1) == self._apart) & (near.max(1) >= self._spotter.threshold)
        for at in np.flatnonzero(is_hit).tolist():
            self._note(smoothed[at : at + 2 * self._apart + 1], self._first + self._reach + at)
        self._chances, self._first = self._chances[decided:], self._first + decided

    def _note(self, around: Floats, number: int) -> None:
        """Adds the hit of a window. The word lies where all the windows that hear it overlap."""
        rate, best = self._spotter.rate, int(around[self._apart].argmax())
        confidence = float(around[self._apart, best])
        is_heard = around[:, best] >= confidence / 2
        before, after = (np.cumprod(is_heard[self._apart :: way]).sum() - 1 for way in (-1, 1))
        start = ((number + after) * self._step - self._window) / rate
        end = (number - before) * self._step / rate
        middle = min(max((start + end) / 2, 0), self._heard / rate)
        half = max(end - start, _LEAST_SECONDS) / 2
        start, end = (
            np.clip([middle - half, middle + half], 0, self._heard / rate).round(3).tolist()
        )
        keyword = self._spotter.keywords[best]
        self._hits.append(Word(keyword, start, end, round(confidence, 4)))
        self.settled = f"{self.settled} {keyword}".lstrip()
