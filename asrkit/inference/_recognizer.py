"""Transcribes and aligns audio with a trained model."""

import logging
import os
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from asrkit._base import forks
from asrkit._base.errors import UserError
from asrkit._base.file_io import as_path
from asrkit._decoding.audio_decoder import TOO_SHORT, recording_of
from asrkit._decoding.windowing import Recording
from asrkit._text.transcripts import Transcript
from asrkit.corpus._audio import Clip
from asrkit.corpus._indexing import index_files
from asrkit.corpus._native import Unreadable
from asrkit.corpus._salvage import salvage
from asrkit.inference._loading import load_model
from asrkit.inference._samples import checked_rate, mono_floats
from asrkit.inference._stream import Stream, open_stream

_log = logging.getLogger(__name__)

Audio = str | os.PathLike[str] | ArrayLike


class Recognizer:
    """A trained model that transcribes and aligns audio. `asrkit.load` returns one.

    Audio is a file, or samples at `sample_rate` (by default the model's): floats in [-1, 1] or
    int16, shaped [time] or [time, channels].
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        _batch_seconds: float | None = None,
        *,
        model_task_name: str | None = None,
        device: str | None = None,
        **search: Any,
    ) -> None:
        name = None if model is None else os.fspath(model)
        loaded = load_model(name, search, model_task_name, _batch_seconds, device)
        self._decoder = loaded.decoder

    @property
    def sample_rate(self) -> int:
        """The sample rate that the model works at, in hertz."""
        return self._decoder.extractor.sample_rate

    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> str:
        """Returns the text."""
        return self._apply(audio, sample_rate, self._decoder.transcribe, False).text

    def recognize(self, audio: Audio, sample_rate: int | None = None) -> Transcript:
        """Returns the text, with each word's times and confidence."""
        return self._apply(audio, sample_rate, self._decoder.transcribe, True)

    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> Transcript:
        """Returns the time and confidence of each word of a known text."""
        if not isinstance(text, str):
            raise UserError(f"text must be a string, but is {type(text).__name__}")
        if not (found := self._apply(audio, sample_rate, self._decoder.align, text)):
            raise UserError(TOO_SHORT)
        return found

    def stream(self, sample_rate: int | None = None) -> Stream:
        """Starts to transcribe audio that arrives in pieces."""
        return open_stream(self._decoder, sample_rate)

    def _apply(
        self, audio: Audio, sample_rate: int | None, work: Callable[..., Any], *rest: Any
    ) -> Any:
        forks.require_own_threads()
        if not isinstance(audio, str | os.PathLike):
            rate, samples = checked_rate(sample_rate, self.sample_rate), mono_floats(audio)
            return work(Recording(lambda: [samples], len(samples), rate), *rest)
        if sample_rate is not None:
            raise UserError("sample_rate is for samples: a file says what its own rate is")
        corpus = index_files([as_path(audio)])
        if work == self._decoder.transcribe:  # A known text would have words that are lost.
            corpus, warnings = salvage(corpus)
            for warning in warnings.values():
                _log.warning("%s", warning)
        if corpus.problems[0]:
            raise UserError(corpus.problems[0])
        try:
            return work(recording_of(Clip.of(corpus, 0)), *rest)
        except Unreadable as cause:
            raise UserError(f"cannot read {audio}: {cause}") from None
