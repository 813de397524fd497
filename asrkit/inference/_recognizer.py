"""Transcribes and aligns audio with a trained model."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from asrkit._base.errors import UserError
from asrkit._base.file_io import as_path
from asrkit._decoding.audio_decoder import recording_of
from asrkit._decoding.windowing import Recording
from asrkit._pretrained.find import find_source
from asrkit._text.transcripts import Transcript
from asrkit.core._recipe import RunParams
from asrkit.core._task import set_search_options
from asrkit.corpus._audio import Clip
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import index_files
from asrkit.corpus._native import Unreadable
from asrkit.inference import _exported
from asrkit.inference._samples import checked_rate, mono_floats
from asrkit.inference._stream import Stream

_log = logging.getLogger(__name__)

Audio = str | os.PathLike[str] | ArrayLike
Answers = tuple[list[Transcript], dict[int, str]]
"""A corpus's transcripts in order, and the rows whose one is empty for a reason."""

_TOO_SHORT = "the audio is too short for its transcript"


class Recognizer:
    """What `asrkit.load` returns.

    Audio is a file, or samples at `sample_rate` (by default the model's): floats in [-1, 1] or
    int16, shaped [time] or [time, channels].
    """

    def __init__(
        self, model: str | os.PathLike[str], _batch_seconds: float | None = None, **search: Any
    ) -> None:
        if _exported.is_graph(name := os.fspath(model)):
            self._decoder = _exported.decoder_of(name, search)
        else:
            source = find_source(name)
            p = with_search(source.params(), search)
            if _batch_seconds is not None:
                p.input.Set(batch_seconds=_batch_seconds, micro_batch_seconds=_batch_seconds)
            self._decoder, name = source.model(p).audio_decoder, source.name
        self._extractor, self._transcriber = self._decoder.extractor, self._decoder.transcriber
        _log.info("Loaded %s", name)

    @property
    def sample_rate(self) -> int:
        """The rate that the model works at."""
        return self._extractor.sample_rate

    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> str:
        """The text."""
        return self._use(audio, sample_rate, self._decoder.transcribe, False).text

    def recognize(self, audio: Audio, sample_rate: int | None = None) -> Transcript:
        """The text, with each word's times and confidence."""
        return self._use(audio, sample_rate, self._decoder.transcribe, True)

    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> Transcript:
        """The times of words that are known."""
        if not isinstance(text, str):
            raise UserError(f"text must be a string, but is {type(text).__name__}")
        if not (found := self._use(audio, sample_rate, self._decoder.align, text)):
            raise UserError(_TOO_SHORT)
        return found

    def stream(self, sample_rate: int | None = None) -> Stream:
        """Starts on audio that comes in pieces."""
        transcript = self._transcriber.open()
        rate = checked_rate(sample_rate, self.sample_rate)
        return Stream(self._extractor.open_stream(rate), transcript)

    def _use(
        self, audio: Audio, sample_rate: int | None, work: Callable[..., Any], *rest: Any
    ) -> Any:
        if not isinstance(audio, str | os.PathLike):
            rate, samples = checked_rate(sample_rate, self.sample_rate), mono_floats(audio)
            return work(Recording(lambda: [samples], len(samples), rate), *rest)
        if sample_rate is not None:
            raise UserError("sample_rate is for samples: a file says what its own rate is")
        corpus = index_files([as_path(audio)])
        if corpus.problems[0]:
            raise UserError(corpus.problems[0])
        try:
            return work(recording_of(Clip.of(corpus, 0)), *rest)
        except Unreadable as cause:
            raise UserError(f"cannot read {audio}: {cause}") from None

    def _transcribe_corpus(self, corpus: Index, with_words: bool) -> Answers:
        corpus = corpus.without_transcripts()
        problems = self._decoder.unusable_rows(corpus)
        found = self._decoder.transcribe_corpus(corpus, problems, problems.__setitem__, with_words)
        return [found.get(row, Transcript("")) for row in range(len(corpus))], problems

    def _align_corpus(self, corpus: Index) -> Answers:
        problems = self._decoder.unusable_rows(corpus)
        found = self._decoder.align_corpus(corpus, problems, problems.__setitem__)
        problems |= {row: _TOO_SHORT for row, each in found.items() if not each}
        return [found.get(row) or Transcript("") for row in range(len(corpus))], problems


def with_search(p: RunParams, search: Mapping[str, Any]) -> RunParams:
    """Sets the options of `asrkit.load`."""
    search = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in search.items()}
    set_search_options(p.task, search, p.input.cls.planned_frame_seconds(p.input))
    return p
