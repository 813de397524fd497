"""Transcribes live streams: in shared steps if the model streams, or else a stretch at a time."""

import collections
import dataclasses
import functools
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import NamedTuple

import numpy as np

from asrkit._base.errors import UserError
from asrkit._decoding.endpointing import Endpointer
from asrkit._decoding.windowing import Recording, Samples, shifted
from asrkit._text.transcripts import Transcript
from asrkit.core import FeatureStream, Guidance, LiveTranscript, OpenTranscript, Transcriber
from asrkit.serving._batcher import Batcher
from asrkit.serving._engine import Engine


class Update(NamedTuple):
    """What some more audio has brought."""

    finals: list[Transcript]  # With times from the start of the stream.
    partial: str = ""  # The best guess at what follows them.


LiveStream = Callable[[Samples, bool], Future[Update]]
"""Takes the next samples, and whether they are the last. Each call must wait for the one before."""


class _Piece(NamedTuple):
    features: FeatureStream
    transcript: OpenTranscript
    samples: Samples
    is_last: bool


class LiveStreams:
    """Opens a model's live streams. They have a thread apart from the uploads'."""

    def __init__(self, engine: Engine, threads: Executor) -> None:
        self._engine, self._threads = engine, threads
        self._batcher = Batcher(_advance)
        decoder = engine.decoder
        try:
            decoder.transcriber.open()
            decoder.extractor.framing()
            self.has_partials = True
        except UserError:
            self.has_partials = False

    def warm_up(self) -> None:
        rate = self._engine.decoder.extractor.sample_rate
        self.open(rate, Guidance())(np.zeros(3 * rate, np.float32), True).result()

    def close(self) -> None:
        self._batcher.close()

    def open(self, rate: int, guidance: Guidance) -> LiveStream:
        decoder, transcriber = self._engine.decoder, self._engine.transcriber_for(guidance)
        if self.has_partials:
            parts = decoder.extractor.open_stream(rate), transcriber.open()
            return lambda *audio: self._batcher.submit([_Piece(*parts, *audio)])[0]
        endpointer = Endpointer(rate, decoder.window_seconds)
        work = functools.partial(self._transcribe_stretches, endpointer, transcriber, rate)
        return lambda *audio: self._threads.submit(work, *audio)

    def _transcribe_stretches(
        self,
        endpointer: Endpointer,
        transcriber: Transcriber,
        rate: int,
        samples: Samples,
        is_last: bool,
    ) -> Update:
        finals = []
        for start, _, stretch in endpointer.add(samples, is_last):
            recording = Recording([stretch].copy, len(stretch), rate)
            found = self._engine.transcribe(recording, transcriber, True, threading.Event())
            words = tuple(shifted(each, start) for each in found.words)
            finals.append(dataclasses.replace(found, words=words))
        return Update([each for each in finals if each.text])


def _advance(pieces: list[_Piece]) -> list[Update]:
    """Gives each stream its piece. Those that can be are stepped together."""
    frames = [each.features.add(each.samples, each.is_last) for each in pieces]
    finals: list[list[Transcript]] = [[] for _ in pieces]
    by_class = collections.defaultdict[type[LiveTranscript], dict[int, LiveTranscript]](dict)
    for at, (_, transcript, _, _) in enumerate(pieces):
        if isinstance(transcript, LiveTranscript):
            by_class[type(transcript)][at] = transcript
        else:
            transcript.add(frames[at])
    for cls, some in by_class.items():
        ended = cls.add_to_each(list(some.values()), [frames[at] for at in some])
        for at, sentences in zip(some, ended, strict=True):
            finals[at] = sentences
    return list(map(_update, pieces, finals))


def _update(piece: _Piece, finals: list[Transcript]) -> Update:
    transcript = piece.transcript
    if piece.is_last:
        return Update([each for each in [*finals, transcript.finish()] if each.text])
    return Update(finals, transcript.settled + transcript.pending)
