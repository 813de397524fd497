"""Crops long clips, and pads short ones with silence."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Padded


class Bounds(NamedTuple):
    """The least and most samples that a clip is given. An empty clip stays empty."""

    least: int
    most: int

    def lengths(self, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Returns the lengths that `apply` gives."""
        return np.clip(lengths, self.least, self.most) * (lengths > 0)

    def apply(self, audio: Padded, positions: tf.Tensor | float = 0.5) -> Padded:
        """Crops or pads each row of [batch, samples].

        A row's position, from 0 to 1, is the part of its cut or silence that comes first.
        """
        lengths = tf.minimum(tf.maximum(audio.lengths, self.least), self.most)
        lengths *= tf.minimum(audio.lengths, 1)
        excess = tf.cast(audio.lengths - lengths, tf.float32)
        places = tf.range(tf.reduce_max(lengths)) + _column(tf.cast(excess * positions, tf.int32))
        # Each row starts with one silent sample, which stands for all that lie outside it.
        rows = tf.pad(audio.values, [[0, 0], [1, 0]])
        places = (places + 1) * tf.cast((places >= 0) & (places < _column(audio.lengths)), tf.int32)
        starts = tf.range(tf.shape(rows)[0]) * tf.shape(rows)[1]
        fitted = Padded(tf.gather(tf.reshape(rows, [-1]), places + _column(starts)), lengths)
        return Padded(fitted.zeroed(), lengths)


def _column(x: tf.Tensor) -> tf.Tensor:
    return tf.expand_dims(x, 1)
