"""One label for each clip."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._text.transcripts import Transcript, Word
from asrkit.core import (
    ExportableTask,
    FeatureExtractor,
    Layer,
    MemoryEstimator,
    Metric,
    Padded,
    Prediction,
    Seed,
    Transcriber,
    TranscribingTask,
    Vocabulary,
    fold,
    memory_of,
)
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled
from asrkit.core._vocabulary import RESERVED
from asrkit.hyperparams import Define
from asrkit.layers import Conformer, Linear
from asrkit.tasks.classify._confusion import Confusion

_log = logging.getLogger(__name__)

_FIRST_LABEL = len(RESERVED)
_MOST_LABELS_IN_LOG = 40


class ClassifierTask(TranscribingTask, ExportableTask, MemoryEstimator):
    """Classifies the mean of the encoded frames. A clip's label is its one token."""

    class Params(TranscribingTask.Params):
        encoder: Layer.Params = Define(Conformer.Params(), "From features to frames.")
        label_smoothing: float = Define(
            0.1, "The share of the target that all labels get, in training.", at_least=0, at_most=1
        )

    p: Params
    headline = "accuracy"
    higher_is_better = True
    vocabulary_weights = ("output.",)

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self._count = vocab_size - _FIRST_LABEL
        if self._count < 2:
            raise UserError(
                "a classifier needs two labels or more. Give it a folder for each label, or a "
                "manifest with a `label` column and no `text` column."
            )
        self.encoder: Layer = p.encoder.Instantiate(input_dim)
        self.output = Linear(self.encoder.output_dim, self._count)

    def _log_probs(self, features: Padded, seed: Seed | None = None) -> tf.Tensor:
        encoded = self.encoder(features, fold(seed, "encoder"))
        frames = tf.expand_dims(tf.cast(tf.maximum(encoded.lengths, 1), tf.float32), 1)
        mean = tf.reduce_sum(tf.cast(encoded.zeroed(), tf.float32), 1) / frames
        return tf.nn.log_softmax(self.output(mean))

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        """A label that the training set lacks has no loss."""
        log_probs, truth = self._log_probs(features, seed), labels.values[:, 0] - _FIRST_LABEL
        is_known = tf.cast(truth >= 0, tf.float32)
        smoothing = self.p.label_smoothing if seed else 0.0
        target = (1 - smoothing) * tf.one_hot(truth, self._count) + smoothing / self._count
        return {"loss": Metric(-is_known * tf.reduce_sum(target * log_probs, 1), is_known)}

    def decode(self, features: Padded) -> Padded:
        best = tf.argmax(self._log_probs(features), 1, tf.int32) + _FIRST_LABEL
        return Padded(tf.expand_dims(best, 1), tf.minimum(features.lengths, 1))

    def score(self, references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, float]:
        confusion = Confusion(references, hypotheses)
        if len(confusion.labels) <= _MOST_LABELS_IN_LOG:
            _log.info("%s", confusion.table())
        return confusion.figures()

    def can_learn(self, frames: NDArray[np.int64], labels: tf.RaggedTensor) -> NDArray[np.bool_]:
        counts = labels.row_lengths().numpy()
        if counts.max(initial=0) > 1:
            raise UserError("a classifier needs one token for a clip: set input.tokenizer:Labels")
        return (self.encoder.output_lengths(frames) > 0) & (counts == 1)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        return memory_of(self.encoder, frames, tokens, self.encoder.output_dim)

    def make_transcriber(
        self, vocabulary: Vocabulary, extractor: FeatureExtractor, longest_seconds: float
    ) -> Transcriber:
        return _Labeller(self, vocabulary, extractor)

    def predict_for_export(self, features: Padded) -> Prediction:
        log_probs = self._log_probs(features)
        best = tf.argmax(log_probs, 1, tf.int32) + _FIRST_LABEL
        is_heard = tf.minimum(features.lengths, 1)
        return Prediction(best * is_heard, Padded(tf.expand_dims(log_probs, 0), is_heard))


class _Labeller(Transcriber):
    """The label is one word, as long as the clip, with its probability as its confidence."""

    def __init__(
        self, task: ClassifierTask, vocabulary: Vocabulary, extractor: FeatureExtractor
    ) -> None:
        self._vocabulary, self._extractor = vocabulary, extractor
        self._run = compiled(task._log_probs, features_spec(extractor.feature_dim))

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        frame_seconds, found = self._extractor.frame_seconds, []
        for log_probs, frames in zip(self._run(features).numpy(), features.lengths, strict=True):
            label, score = (
                self._vocabulary.decode([_FIRST_LABEL + log_probs.argmax()]),
                log_probs.max(),
            )
            end, share = round(int(frames) * frame_seconds, 3), round(float(np.exp(score)), 4)
            whole = Transcript(label, (Word(label, 0.0, end, share),), float(score))
            found.append(whole if frames else Transcript(""))
        return found
