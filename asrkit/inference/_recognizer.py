"""Transcribes audio with the model in a logdir."""

import logging
import os
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike, NDArray

from asrkit._errors import UserError
from asrkit._files import as_path
from asrkit.core import Padded
from asrkit.corpus._audio import SAMPLE_RATES
from asrkit.corpus._index import LONGEST_SECONDS, NO_TRANSCRIPT, Index
from asrkit.corpus._indexing import index_files
from asrkit.corpus._strings import Strings
from asrkit.runner._logdir import Logdir
from asrkit.runner._model import Model

_log = logging.getLogger(__name__)


class Recognizer:
    """What `asrkit.load` returns."""

    def __init__(self, model: str | os.PathLike[str], _batch_seconds: float | None = None) -> None:
        logdir = Logdir(as_path(model))
        step = logdir.best_step()
        p = logdir.params()
        if _batch_seconds is not None:
            p.input.Set(batch_seconds=_batch_seconds, micro_batch_seconds=_batch_seconds)
        self._model = Model.of(logdir, p)
        step = self._model.load(logdir, step, or_another=True)
        _log.info("Loaded %s", logdir.checkpoints.prefix(step))

    @property
    def sample_rate(self) -> int:
        """The rate that the model works at."""
        return self._model.input.sample_rate

    def transcribe(
        self, audio: str | os.PathLike[str] | ArrayLike, sample_rate: int | None = None
    ) -> str:
        """The words in an audio file, or in samples at `sample_rate` (by default the model's).

        Samples are floats in [-1, 1] or int16, shaped [time] or [time, channels].
        """
        if isinstance(audio, str | os.PathLike):
            if sample_rate is not None:
                raise UserError("sample_rate is for samples: a file says what its own rate is")
            (text,), problems = self._transcribe_corpus(index_files([as_path(audio)]))
            if problems:
                raise UserError(problems[0])
            return text
        rate = self.sample_rate if sample_rate is None else sample_rate
        if rate not in SAMPLE_RATES:
            raise UserError(
                f"sample_rate must be a whole number from {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]}, "
                f"but is {rate!r}"
            )
        samples = _mono_floats(np.asarray(audio))
        if len(samples) > LONGEST_SECONDS * rate:
            raise UserError(f"the audio is over {LONGEST_SECONDS:g} s long: transcribe it in parts")
        batch = Padded(tf.constant(samples[np.newaxis]), tf.constant([len(samples)]))
        return self._model.decode(self._model.input._features(batch, tf.constant([int(rate)])))[0]

    def _transcribe_corpus(self, corpus: Index) -> tuple[list[str], dict[int, str]]:
        """The transcripts in order, and the rows that have none, with the reasons."""
        known = Strings.shared("" if each == NO_TRANSCRIPT else each for each in corpus.problems)
        corpus = corpus.replace(problems=known)
        problems = self._model.input._unusable(corpus, None)
        return self._model.transcripts(corpus, problems, problems.__setitem__), problems


def _mono_floats(samples: NDArray[Any]) -> NDArray[np.float32]:
    if samples.dtype == np.int16:
        samples = samples / 32768
    if samples.dtype.kind != "f":
        raise UserError(f"samples must be floats in [-1, 1] or int16, but are {samples.dtype}")
    if samples.ndim == 2 and 1 <= samples.shape[1] <= 32:
        samples = samples.mean(axis=1)
    if samples.ndim != 1:
        shape = list(samples.shape)
        raise UserError(f"samples must have shape [time] or [time, channels], but have {shape}")
    if not np.isfinite(samples).all():
        raise UserError("some samples are NaN or infinite")
    if np.abs(samples).max(initial=0) > 64:  # Far past any clipping: integers, cast to floats.
        raise UserError("float samples must lie in [-1, 1]. Divide 16-bit values by 32768.")
    return samples.astype(np.float32)
