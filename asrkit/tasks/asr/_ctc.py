"""Connectionist temporal classification (Graves et al. 2006)."""

import abc

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit._searching.searchers import CtcSearcher, FrameSearcher
from asrkit.core import Padded, Prediction, Seed
from asrkit.core._vocabulary import BLANK
from asrkit.tasks.asr._forbidding import TokenForbidder, without_forbidden
from asrkit.tasks.asr._head import FrameHead, Head, compacted, floored, log_softmax, output_layer


class CtcScorer(abc.ABC):
    """A head with CTC logits: for intermediate CTC, consistency, joint search and alignment."""

    @abc.abstractmethod
    def ctc_logits(self, encoded: tf.Tensor) -> tf.Tensor:
        """Maps [batch, time, input_dim] to [batch, time, vocabulary], each frame on its own."""


def ctc_log_probs(head: CtcScorer, encoded: tf.Tensor) -> tf.Tensor:
    """Returns a head's CTC log probabilities as searches see them, [batch, time, vocabulary]."""
    logits = head.ctc_logits(encoded)
    if isinstance(head, FrameHead):
        logits = head.logits_for_search(logits)
    return log_softmax(floored(logits))


class CtcHead(FrameHead, CtcScorer, TokenForbidder):
    """Predicts a token or a blank for each frame. Repeats merge unless a blank separates them."""

    def __init__(self, p: Head.Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.output = output_layer(input_dim, vocab_size)

    def ctc_logits(self, encoded: tf.Tensor) -> tf.Tensor:
        return self.output(encoded)

    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        return ops.ctc_loss(Padded(self.ctc_logits(encoded.zeroed()), encoded.lengths), labels)

    def min_frames(self, labels: tf.RaggedTensor) -> NDArray[np.int64]:
        ids, rows = labels.values.numpy(), labels.value_rowids().numpy()
        repeats = (ids[1:] == ids[:-1]) & (rows[1:] == rows[:-1])
        lengths = labels.row_lengths().numpy()
        return np.maximum(lengths + np.bincount(rows[1:][repeats], minlength=len(lengths)), 1)

    def search_frames(self, encoded: tf.Tensor) -> tf.Tensor:
        return without_forbidden(ctc_log_probs(self, encoded), self.forbidden_tokens)

    def make_frame_searcher(self) -> FrameSearcher:
        return CtcSearcher()

    def decode(self, encoded: Padded) -> Padded:
        best = tf.argmax(self._greedy_frames(encoded.values), -1, tf.int32)
        previous = tf.pad(best, [[0, 0], [1, 0]], constant_values=BLANK)[:, :-1]
        return compacted(best, encoded.mask() & (best != BLANK) & (best != previous))

    def greedy_for_export(
        self, encoded: Padded, context: tf.Tensor
    ) -> tuple[Prediction, tf.Tensor]:
        """Decodes a chunk. The context is the last frame's best token, which may be repeated."""
        log_probs = self._greedy_frames(encoded.values)
        best = tf.concat([context, tf.argmax(log_probs[0], -1, tf.int32)], 0)
        tokens = tf.where(encoded.mask()[0] & (best[1:] != best[:-1]), best[1:], BLANK)
        return Prediction(tokens, Padded(log_probs, encoded.lengths)), best[-1:]

    def _greedy_frames(self, encoded: tf.Tensor) -> tf.Tensor:
        return self.search_frames(encoded)
