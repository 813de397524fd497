"""Transcribes many clients' recordings at once, in batches that they share.

Each request runs `asrkit transcribe`'s own AudioDecoder in a thread. Only its transcriber is a
stand-in, which queues each clip or window for the one thread that runs the model.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._decoding.windowing import Recording
from asrkit._text.transcripts import Transcript
from asrkit.core import (
    BoundedTranscriber,
    FeatureExtractor,
    Guidance,
    GuidedTranscriber,
    Padded,
    Transcriber,
)
from asrkit.core._features import batch_for
from asrkit.core._padded import rows_of
from asrkit.serving._batcher import Batcher

_MOST_GUIDANCES = 16  # Whose transcribers are kept ready.
_PATIENCE_SECONDS = 10  # For this long, a long recording's window lets short clips go first.
_LONG_BATCH_SECONDS = 60  # A short clip may have to wait for one batch of this much audio.
_MOST_PADDING = 2  # No row of a batch is over this many times as long as the first, or as short.


class Abandoned(Exception):
    """The client has gone, so the rest of its audio is not transcribed."""


class _Call(NamedTuple):
    """What the rows of one batch must have in common."""

    extractor: FeatureExtractor
    transcriber: Transcriber
    is_long: bool  # Whether the rows are parts of long recordings.
    with_words: bool
    as_windows: bool
    language: str | None


class _Row(NamedTuple):
    call: _Call
    features: NDArray[np.float32]  # [time, feature_dim]
    abandoned: threading.Event


class Engine:
    """A model that many threads share."""

    def __init__(self, decoder: AudioDecoder, on_batch: Callable[[int], None]) -> None:
        """`on_batch` is told each batch's number of rows."""
        self.decoder, self._on_batch = decoder, on_batch
        own = decoder.transcriber
        self.takes_prompt = isinstance(own, GuidedTranscriber) and own.takes_prompt
        self._guided = functools.lru_cache(_MOST_GUIDANCES)(self._make_guided)
        self._batcher = Batcher(self._transcribe_rows, self._choose_batch)

    def warm_up(self) -> None:
        """Traces the model's graphs, so that the first request is no slower than the rest."""
        rate = self.decoder.extractor.sample_rate
        features = self.decoder.features_of([np.zeros(rate, np.float32)], rate)
        for with_words in (False, True):
            self.decoder.transcriber.transcribe(features, with_words)

    def close(self) -> None:
        self._batcher.close()

    def transcriber_for(self, guidance: Guidance) -> Transcriber:
        """Returns the transcriber that follows a request's guidance, or raises a UserError."""
        return self.decoder.transcriber if guidance == Guidance() else self._guided(guidance)

    def _make_guided(self, guidance: Guidance) -> Transcriber:
        if isinstance(own := self.decoder.transcriber, GuidedTranscriber):
            return own.with_guidance(guidance)
        if guidance.translate or guidance.hotwords:
            what = "translate" if guidance.translate else "take hotwords"
            raise UserError(f"this model has a fixed search, so it cannot {what}")
        return own  # No text goes into such a model, so the language changes nothing.

    def transcribe(
        self,
        recording: Recording,
        transcriber: Transcriber,
        with_words: bool,
        abandoned: threading.Event,
    ) -> Transcript:
        """Returns a recording's transcript, or raises Abandoned soon after that event is set."""
        is_long = recording.seconds > self.decoder.longest_whole_seconds

        def queue(
            features: Padded, with_words: bool, as_windows: bool, language: str | None
        ) -> list[Transcript]:
            call = _Call(
                self.decoder.extractor, transcriber, is_long, with_words, as_windows, language
            )
            rows = [_Row(call, values, abandoned) for values in rows_of(features)]
            futures = self._batcher.submit(rows, _PATIENCE_SECONDS * is_long)
            return [each.result() for each in futures]

        kind = _QueuedBounded if isinstance(transcriber, BoundedTranscriber) else _Queued
        decoder = AudioDecoder(self.decoder.extractor, kind(transcriber, queue))
        decoder.shows_progress = False
        return decoder.transcribe(recording, with_words)

    def _choose_batch(self, rows: list[_Row]) -> list[int]:
        """Returns the places of the most urgent row, and of the next that can go with it."""
        call, first = rows[0].call, len(rows[0].features)
        seconds = self.decoder.batch_seconds
        seconds = min(seconds, _LONG_BATCH_SECONDS) if call.is_long else seconds
        room = seconds / self.decoder.extractor.frame_seconds
        pads = not isinstance(call.transcriber, BoundedTranscriber)  # That fills a window anyway.
        chosen, longest, total = [0], first, first
        for at, row in enumerate(rows[1:], 1):
            size = len(row.features)
            is_like = not pads or first / _MOST_PADDING <= size <= first * _MOST_PADDING
            cost = max(longest, size) * (len(chosen) + 1) if pads else total + size
            if row.call == call and is_like and cost <= room:
                chosen.append(at)
                longest, total = max(longest, size), total + size
        return chosen

    def _transcribe_rows(self, rows: list[_Row]) -> list[Transcript | Exception]:
        wanted = [at for at, row in enumerate(rows) if not row.abandoned.is_set()]
        found = dict(zip(wanted, self._isolating_faults([rows[at] for at in wanted]), strict=True))
        return [found.get(at) or Abandoned() for at in range(len(rows))]

    def _isolating_faults(self, rows: list[_Row]) -> Sequence[Transcript | Exception]:
        """Transcribes a batch. If that fails, each row is tried alone."""
        if not rows:
            return []
        self._on_batch(len(rows))
        try:
            return _transcribed(rows)
        except Exception as error:
            if len(rows) == 1:
                return [error]
        return [self._isolating_faults([row])[0] for row in rows]


def _transcribed(rows: Sequence[_Row]) -> list[Transcript]:
    call = rows[0].call
    features = batch_for(call.extractor, [row.features for row in rows])
    if call.as_windows and isinstance(call.transcriber, BoundedTranscriber):
        return call.transcriber.transcribe_windows(features, call.with_words, call.language)
    return call.transcriber.transcribe(features, call.with_words)


class _Queued(Transcriber):
    """Stands in for a transcriber, and waits for its turn in the queue."""

    def __init__(self, own: Transcriber, queue: Callable[..., list[Transcript]]) -> None:
        self._queue, self.window_seconds = queue, own.window_seconds
        self.gives_words, self.is_guarded = own.gives_words, own.is_guarded
        self.expects_utterances = own.expects_utterances
        if isinstance(own, BoundedTranscriber):
            self.max_seconds = own.max_seconds

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        return self._queue(features, with_words, False, None)


class _QueuedBounded(_Queued, BoundedTranscriber):
    def transcribe_windows(
        self, features: Padded, with_words: bool, language: str | None
    ) -> list[Transcript]:
        return self._queue(features, with_words, True, language)
