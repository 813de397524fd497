"""Transcribes and aligns audio with the model in a logdir."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from asrkit._errors import UserError
from asrkit._files import as_path
from asrkit._transcripts import Transcript
from asrkit.core import Padded
from asrkit.corpus._index import LONGEST_SECONDS, Index
from asrkit.corpus._indexing import index_files
from asrkit.corpus._strings import Rows
from asrkit.inference._samples import checked_rate, mono_floats
from asrkit.inference._stream import Stream
from asrkit.runner._logdir import Logdir
from asrkit.runner._model import Model

_log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")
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
        logdir = Logdir(as_path(model))
        step = logdir.best_step()
        p = logdir.params()
        if _batch_seconds is not None:
            p.input.Set(batch_seconds=_batch_seconds, micro_batch_seconds=_batch_seconds)
        search = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in search.items()}
        p.task.cls._set_search(p.task, search, p.input.cls._frame_seconds(p.input))
        self._model = Model.of(logdir, p)
        self._transcriber = self._model.transcriber
        step = self._model.load(logdir, step, or_another=True)
        _log.info("Loaded %s", logdir.checkpoints.prefix(step))

    @property
    def sample_rate(self) -> int:
        """The rate that the model works at."""
        return self._model.input.sample_rate

    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> str:
        """The text."""
        return self._transcriber.transcribe(self._features(audio, sample_rate), False)[0].text

    def recognize(self, audio: Audio, sample_rate: int | None = None) -> Transcript:
        """The text, with each word's times and confidence."""
        return self._transcriber.transcribe(self._features(audio, sample_rate), True)[0]

    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> Transcript:
        """The times of words that are known."""
        if not isinstance(text, str):
            raise UserError(f"text must be a string, but is {type(text).__name__}")
        (found,) = self._transcriber.align(self._features(audio, sample_rate), [text])
        if not found:
            raise UserError(_TOO_SHORT)
        return found

    def stream(self, sample_rate: int | None = None) -> Stream:
        """Starts on audio that comes in pieces."""
        transcript = self._transcriber.open()
        rate = checked_rate(sample_rate, self.sample_rate)
        return Stream(self._model.input._feature_stream(rate), transcript)

    def _features(self, audio: Audio, sample_rate: int | None) -> Padded:
        if isinstance(audio, str | os.PathLike):
            if sample_rate is not None:
                raise UserError("sample_rate is for samples: a file says what its own rate is")
            corpus = index_files([as_path(audio)])
            found, problems = self._answers(corpus, lambda features, _: [features])
            if problems:
                raise UserError(problems[0])
            return found[0]
        rate, samples = checked_rate(sample_rate, self.sample_rate), mono_floats(audio)
        if len(samples) > LONGEST_SECONDS * rate:
            raise UserError(f"the audio is over {LONGEST_SECONDS:g} s long: transcribe it in parts")
        batch = Padded(tf.constant(samples[np.newaxis]), tf.constant([len(samples)]))
        return self._model.input._features(batch, tf.constant([rate]))

    def _transcribe_corpus(self, corpus: Index, with_words: bool) -> Answers:
        found, problems = self._answers(
            corpus.without_transcripts(),
            lambda features, _: self._transcriber.transcribe(features, with_words),
        )
        return [found.get(row, Transcript("")) for row in range(len(corpus))], problems

    def _align_corpus(self, corpus: Index) -> Answers:
        found, problems = self._answers(
            corpus,
            lambda features, rows: self._transcriber.align(features, list(corpus.texts.take(rows))),
        )
        problems |= {row: _TOO_SHORT for row, each in found.items() if not each}
        return [found.get(row) or Transcript("") for row in range(len(corpus))], problems

    def _answers(
        self, corpus: Index, work: Callable[[Padded, Rows], Sequence[_Answer]]
    ) -> tuple[dict[int, _Answer], dict[int, str]]:
        problems = self._model.input._unusable(corpus, None)
        return self._model.answers(corpus, problems, problems.__setitem__, work), problems
