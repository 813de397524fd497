"""Heads that write a token at a time, attending to the frames. The blank starts and ends a text."""

import abc
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import MemoryEstimator, Padded, Seed
from asrkit.core._graphs import of_any_size
from asrkit.hyperparams import Define
from asrkit.tasks.asr._head import BLANK, Head, log_softmax


class DecoderOutput(NamedTuple):
    logits: tf.Tensor  # [B, U, V], for the token after each.
    shares: tf.Tensor  # [B, U, T]: where it attended.
    state: Any


class AttentionHead(Head, MemoryEstimator):
    """Writes at most one token for each frame, which bounds its searches."""

    class Params(Head.Params):
        dim: int = Define(256, "The width.", at_least=2)
        dropout: float = Define(0.1, "On each module's output.", at_least=0, at_most=0.99)
        label_smoothing: float = Define(
            0.1, "The share of each target that is spread over all tokens.", at_least=0, at_most=1
        )

    @abc.abstractmethod
    def _start(self, encoded: Padded) -> tuple[Any, Any]:
        """A memory of the frames, and a state. Each is tensors whose first axis is the batch."""

    @abc.abstractmethod
    def _write(
        self, memory: Any, state: Any, tokens: tf.Tensor, seed: Seed | None
    ) -> DecoderOutput:
        """Reads tokens [B, U] on from `state`. A memory of one row serves all rows."""

    def _forced(
        self, encoded: Padded, labels: Padded, seed: Seed | None
    ) -> tuple[Padded, DecoderOutput]:
        """The log probabilities of the labels and of the end, [B, U + 1]."""
        ids = labels.zeroed()
        written = self._write(*self._start(encoded), tf.pad(ids, [[0, 0], [1, 0]]), seed)
        log_probs = log_softmax(written.logits)
        right = tf.gather(log_probs, tf.pad(ids, [[0, 0], [0, 1]]), batch_dims=2)
        if seed:
            right += self.p.label_smoothing * (tf.reduce_mean(log_probs, 2) - right)
        return Padded(right, labels.lengths + 1), written

    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        return -tf.reduce_sum(self._forced(encoded, labels, seed)[0].zeroed(), 1)

    def min_frames(self, labels: tf.RaggedTensor) -> NDArray[np.int64]:
        return np.maximum(labels.row_lengths().numpy(), 1)

    def decode(self, encoded: Padded) -> Padded:
        """Greedy search."""
        memory, state = self._start(encoded)

        def advance(tokens: tf.Tensor, goes_on: tf.Tensor, state: Any) -> tuple[Any, ...]:
            logits, _, state = self._write(memory, state, tokens[:, -1:], None)
            best = tf.where(goes_on, tf.argmax(logits[:, 0], -1, tf.int32), BLANK)
            goes_on = (best != BLANK) & (tf.shape(tokens)[1] < encoded.lengths)
            return tf.concat([tokens, tf.expand_dims(best, 1)], 1), goes_on, state

        tokens, _, _ = tf.while_loop(
            lambda tokens, goes_on, state: tf.reduce_any(goes_on),
            advance,
            (tf.fill([tf.size(encoded.lengths), 1], BLANK), encoded.lengths > 0, state),
            (tf.TensorShape([None, None]), tf.TensorShape([None]), of_any_size(state)),
        )
        return Padded(tokens[:, 1:], tf.math.count_nonzero(tokens, 1, dtype=tf.int32))


def never_empty(encoded: Padded) -> Padded:
    """An utterance without frames gets one of zeros, to attend to."""
    frames = tf.pad(encoded.zeroed(), [[0, 0], [0, 1], [0, 0]])
    return Padded(frames, tf.maximum(encoded.lengths, 1))
