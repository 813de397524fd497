"""The task: a model with its loss, its search and its measure of success."""

import abc
import contextlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.core._features import FeatureExtractor
from asrkit.core._greedy import GreedyTranscriber
from asrkit.core._method_order import is_overridden_without
from asrkit.core._padded import Padded
from asrkit.core._portable import Prediction, Stepper
from asrkit.core._search_options import demanding_options
from asrkit.core._seed import Seed
from asrkit.core._transcriber import Transcriber
from asrkit.core._vocabulary import Vocabulary
from asrkit.hyperparams import Configurable

_log = logging.getLogger(__name__)


class Metric(NamedTuple):
    """A mean, kept as a fraction so that it adds up exactly over batches of any size."""

    total: tf.Tensor  # From a task, [batch]: the runner leaves out rows that only fill a shape.
    weight: tf.Tensor  # [batch], or one number for every row.


class Task(Configurable, tf.Module):
    """A model with its loss, its search and its measure of success."""

    headline: ClassVar[str]
    """The entry of `score` that picks the best checkpoint: a fraction, shown as a percentage."""

    higher_is_better: ClassVar[bool] = False

    vocabulary_weights: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the names of weights that mean nothing under another vocabulary."""

    def __init__(self, p: Any, input_dim: int, vocab_size: int) -> None:
        tf.Module.__init__(self)
        self.p = p

    @abc.abstractmethod
    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        """Returns a batch's metrics. Training lowers "loss", and the others are only reported.

        `features` are [batch, time, input_dim], and `labels` are token ids, [batch, tokens].
        `labels.columns` has the manifest's columns that `input.columns` names, and in training
        `seed.step` is the number of the step.
        """

    @abc.abstractmethod
    def decode(self, features: Padded) -> Padded:
        """Returns the predicted token ids, [batch, tokens]."""

    @abc.abstractmethod
    def score(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        """Returns measures of a whole set of predictions, by name."""

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        """Returns, for each utterance, whether it has enough feature frames for its labels."""
        return frames > 0


class UnlabelledTask(Task):
    """A task that learns from audio with no transcript, and is judged by its loss on Dev."""

    headline = "loss"  # Or any other entry of `loss`. It is shown as a plain number.

    def decode(self, features: Padded) -> Padded:
        raise UserError(f"a {type(self).__name__} learns without transcripts, and writes none")

    def score(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        return {}


class TranscribingTask(Task):
    """A task with a transcriber of its own, for beams, word times, alignment or streaming."""

    @abc.abstractmethod
    def make_transcriber(
        self, vocabulary: Vocabulary, extractor: FeatureExtractor, longest_seconds: float
    ) -> Transcriber:
        """Returns the transcriber. `longest_seconds` is that of the training utterances."""

    @classmethod
    def apply_search_options(cls, p: Any, options: Mapping[str, Any], frame_seconds: float) -> None:
        """Sets the keys of `p` behind the options of `asrkit.load`, such as `beam_size`."""
        _refuse_search_options(cls, options)

    @classmethod
    def headline_for(cls, p: Any) -> str:
        """Returns `headline`, for a task whose Params choose it."""
        return cls.headline


class ExportableTask(Task):
    """A task that gives an exported graph more than `decode` does: scores, or a stream."""

    @abc.abstractmethod
    def predict_for_export(self, features: Padded) -> Prediction:
        """Returns `decode`'s tokens for a batch of one row, in ops that every runtime has."""

    def make_stepper(self) -> Stepper | None:
        """Returns the model as a function of a chunk and a state, if it can stream."""
        return None


class LabelLearner(abc.ABC):
    """A task or a head whose training loss needs statistics of all the training labels."""

    @abc.abstractmethod
    def learn_from_labels(self, labels: Iterable[tf.RaggedTensor]) -> None:
        """Takes them once, in parts of [utterances, tokens], whenever training starts or resumes.

        No other job calls it, so the search and the loss on Dev must do without.
        """


def headline_of(p: Any) -> str:
    """Returns the name of the score that picks the best checkpoint, from a task's Params."""
    return p.cls.headline_for(p) if issubclass(p.cls, TranscribingTask) else p.cls.headline


def set_search_options(p: Any, options: Mapping[str, Any], frame_seconds: float) -> None:
    """Changes a task's Params by the options of `asrkit.load`."""

    def apply(some: Mapping[str, Any]) -> None:
        if issubclass(p.cls, TranscribingTask):
            p.cls.apply_search_options(p, some, frame_seconds)
        else:
            _refuse_search_options(p.cls, some)

    apply(demanding := demanding_options(options))
    for name in options.keys() - demanding.keys():
        with contextlib.suppress(UserError):  # A task that lacks the option does as it asks.
            apply({name: options[name]})


def transcriber_of(
    task: Task, vocabulary: Vocabulary, extractor: FeatureExtractor, longest_seconds: float
) -> Transcriber:
    """Returns the task's own transcriber, or else one that calls `decode`."""
    if isinstance(task, TranscribingTask):
        return task.make_transcriber(vocabulary, extractor, longest_seconds)
    return GreedyTranscriber(task.decode, vocabulary, extractor.feature_dim)


def prediction_of(task: Task, features: Padded) -> Prediction:
    """Returns what an exported graph computes for a batch of one row."""
    if isinstance(task, ExportableTask) and not is_overridden_without(
        task, "decode", "predict_for_export"
    ):
        return task.predict_for_export(features)
    return Prediction(task.decode(features).zeroed()[0])


def stepper_of(task: Task) -> Stepper | None:
    """Returns the task's stepper, unless it has none or that would skip a subclass's method."""
    if not isinstance(task, ExportableTask):
        return None
    stepper = task.make_stepper()
    for method in ("decode", "predict_for_export"):
        if stepper and is_overridden_without(task, method, "make_stepper"):
            warn_of_no_stream(f"{type(task).__name__} overrides {method}")
            return None
    return stepper


def warn_of_no_stream(cause: str) -> None:
    """Warns that the graph of a model that was trained in chunks will not stream."""
    _log.warning("the graph takes whole utterances, and cannot stream: %s", cause)


def _refuse_search_options(cls: type, options: Mapping[str, Any]) -> None:
    if options:
        raise UserError(f"a {cls.__name__} has no search, so {min(options)} means nothing")
