"""The classification task: one label for each clip."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._scoring.confusion import Confusion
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
from asrkit.core._layer import output_of
from asrkit.core._vocabulary import RESERVED
from asrkit.hyperparams import Define
from asrkit.layers import Conformer, Linear
from asrkit.tasks._capture import decode_and_capture, offer
from asrkit.tasks._row_weights import WEIGHT_COLUMN_DOC, weighted

_log = logging.getLogger(__name__)

_FIRST_LABEL = len(RESERVED)
_MOST_LABELS_IN_LOG = 40


class ClassifierTask(TranscribingTask, ExportableTask, MemoryEstimator):
    """Audio classification, from the mean of an encoder's frames. A clip's label is its token."""

    class Params(TranscribingTask.Params):
        encoder: Layer.Params = Define(Conformer.Params(), "The layer that encodes the features.")
        label_smoothing: float = Define(
            0.1,
            "The share of each target that is spread over all labels, in the training loss only.",
            at_least=0,
            at_most=1,
        )
        weight_column: str | None = Define(None, WEIGHT_COLUMN_DOC)

    p: Params
    headline = "accuracy"
    higher_is_better = True
    vocabulary_weights = ("output.",)

    def __init__(self, p: Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self._num_labels = vocab_size - _FIRST_LABEL
        if self._num_labels < 2:
            raise UserError(
                "a classifier needs two labels or more. Give it a folder for each label, or a "
                "manifest with a `label` column and no `text` column."
            )
        self.encoder: Layer = p.encoder.Instantiate(input_dim)
        self.output = Linear(self.encoder.output_dim, self._num_labels)

    def classifier_logits(self, features: Padded, seed: Seed | None = None) -> tf.Tensor:
        """Returns [batch, labels] in float32, for the loss and every kind of prediction."""
        encoded = output_of(self.encoder, features, fold(seed, "encoder"))
        frames = tf.expand_dims(tf.cast(tf.maximum(encoded.lengths, 1), tf.float32), 1)
        mean = tf.reduce_sum(tf.cast(encoded.zeroed(), tf.float32), 1) / frames
        return self.output(mean)

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        """Returns the cross-entropy. A label that the training set lacks has none."""
        log_probs = tf.nn.log_softmax(self.classifier_logits(features, seed))
        truth = labels.values[:, 0] - _FIRST_LABEL
        is_known = tf.cast(truth >= 0, tf.float32)
        smoothing = self.p.label_smoothing if seed else 0.0
        target = (1 - smoothing) * tf.one_hot(
            truth, self._num_labels
        ) + smoothing / self._num_labels
        loss = Metric(-is_known * tf.reduce_sum(target * log_probs, 1), is_known)
        return weighted({"loss": loss}, labels, self.p.weight_column)

    def decode(self, features: Padded) -> Padded:
        offer(log_probs := tf.nn.log_softmax(self.classifier_logits(features)))
        best = tf.argmax(log_probs, 1, tf.int32) + _FIRST_LABEL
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
        log_probs = tf.nn.log_softmax(self.classifier_logits(features))
        best = tf.argmax(log_probs, 1, tf.int32) + _FIRST_LABEL
        has_audio = tf.minimum(features.lengths, 1)
        return Prediction(best * has_audio, Padded(tf.expand_dims(log_probs, 0), has_audio))


class _Labeller(Transcriber):
    """Gives `decode`'s label as one word, as long as the clip, with its probability."""

    def __init__(
        self, task: ClassifierTask, vocabulary: Vocabulary, extractor: FeatureExtractor
    ) -> None:
        def run(features: Padded) -> tuple[Padded, tf.Tensor]:
            ids, log_probs = decode_and_capture(task.decode, features)
            if log_probs is not None:
                return ids, log_probs
            if task.encoder.input_dim != extractor.feature_dim:  # Only `decode` can feed it.
                return ids, tf.zeros([0, 0])
            return ids, tf.nn.log_softmax(task.classifier_logits(features))

        self._vocabulary, self._frame_seconds = vocabulary, extractor.frame_seconds
        self._run = compiled(run, features_spec(extractor.feature_dim))

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        (ids, counts), log_probs = tf.nest.map_structure(np.asarray, self._run(features))
        found = []
        for row, frames in enumerate(np.asarray(features.lengths).tolist()):
            own = ids[row, : counts[row]].tolist()
            label, score, confidence = self._vocabulary.decode(own), None, 0.0
            if len(own) == 1 and own[0] >= _FIRST_LABEL and len(log_probs) == len(ids):
                score = float(log_probs[row, own[0] - _FIRST_LABEL])
                confidence = round(math.exp(score), 4)
            word = Word(label, 0.0, round(frames * self._frame_seconds, 3), confidence)
            found.append(Transcript(label, (word,) if label else (), score))
        return found
