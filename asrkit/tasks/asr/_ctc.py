"""Connectionist temporal classification."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit import ops
from asrkit.core import Padded, Prediction, Seed
from asrkit.ops._search import CtcSearch, align_ctc
from asrkit.tasks.asr._head import (
    BLANK,
    FrameHead,
    Head,
    NativeSearches,
    log_softmax,
    output_layer,
    select,
)


class CtcHead(FrameHead):
    """A token or a blank for each frame. Repeats merge unless a blank parts them."""

    _context = 1

    def __init__(self, p: Head.Params, input_dim: int, vocab_size: int) -> None:
        super().__init__(p, input_dim, vocab_size)
        self.output = output_layer(input_dim, vocab_size)

    def loss(self, encoded: Padded, labels: Padded, seed: Seed | None) -> tf.Tensor:
        return ops.ctc_loss(Padded(self.output(encoded.values), encoded.lengths), labels)

    def decode(self, encoded: Padded) -> Padded:
        best = tf.argmax(self.output(encoded.values), -1, tf.int32)
        previous = tf.pad(best, [[0, 0], [1, 0]], constant_values=BLANK)[:, :-1]
        return select(best, encoded.mask() & (best != BLANK) & (best != previous))

    def _greedily(self, encoded: Padded, context: tf.Tensor) -> tuple[Prediction, tf.Tensor]:
        log_probs = self._frames(encoded.values)
        best = tf.concat([context, tf.argmax(log_probs[0], -1, tf.int32)], 0)
        tokens = tf.where(encoded.mask()[0] & (best[1:] != best[:-1]), best[1:], BLANK)
        return Prediction(tokens, Padded(log_probs, encoded.lengths)), best[-1:]

    def _frames(self, encoded: tf.Tensor) -> tf.Tensor:
        return log_softmax(self.output(encoded))

    def _searches(self) -> NativeSearches:
        return NativeSearches(CtcSearch, align_ctc)

    def min_frames(self, labels: tf.RaggedTensor) -> NDArray[np.int64]:
        ids, rows = labels.values.numpy(), labels.value_rowids().numpy()
        repeats = (ids[1:] == ids[:-1]) & (rows[1:] == rows[:-1])
        lengths = labels.row_lengths().numpy()
        return np.maximum(lengths + np.bincount(rows[1:][repeats], minlength=len(lengths)), 1)
