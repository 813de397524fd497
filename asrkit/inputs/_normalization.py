"""Brings the features of each speaker, or of each utterance, to mean 0 and deviation 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Padded

LEAST_VARIANCE = 1e-2  # Keeps a bin that never varies from blowing up when it does.


class Moments(NamedTuple):
    """The mean and standard deviation of each group's features, [groups, bins] each."""

    means: NDArray[np.float64]
    stddevs: NDArray[np.float64]


Normalizer = Callable[[Padded, tf.Tensor], Padded]  # Of features, and their rows in the corpus.


class ByGroup:
    """A Normalizer that uses the moments of each utterance's group, such as its speaker."""

    def __init__(self, groups: NDArray[np.int64], moments: Moments) -> None:
        """`groups` has a row of `moments` for each utterance, or -1 for one that stands alone."""
        self._groups = tf.constant(groups)
        self._moments = [
            tf.pad(tf.constant(each, tf.float32), [[1, 0], [0, 0]]) for each in moments
        ]

    def __call__(self, features: Padded, rows: tf.Tensor) -> Padded:
        groups = tf.gather(self._groups, rows)
        alone = tf.expand_dims(groups < 0, 1)
        mean, stddev = (
            tf.where(alone, own, tf.gather(shared, groups + 1))
            for own, shared in zip(_own_moments(features), self._moments, strict=True)
        )
        return _standardized(features, mean, stddev)


def by_utterance(features: Padded) -> Padded:
    """Normalises each row of [batch, time, bins] by its own moments."""
    return _standardized(features, *_own_moments(features))


def _own_moments(features: Padded) -> tuple[tf.Tensor, tf.Tensor]:
    counts = tf.expand_dims(tf.cast(tf.maximum(features.lengths, 1), tf.float32), 1)
    mean = tf.reduce_sum(features.zeroed(), 1) / counts
    deviations = Padded(features.values - tf.expand_dims(mean, 1), features.lengths).zeroed()
    variance = tf.reduce_sum(tf.square(deviations), 1) / counts
    return mean, tf.sqrt(tf.maximum(variance, LEAST_VARIANCE))


def _standardized(features: Padded, mean: tf.Tensor, stddev: tf.Tensor) -> Padded:
    values = (features.values - tf.expand_dims(mean, 1)) / tf.expand_dims(stddev, 1)
    return Padded(Padded(values, features.lengths).zeroed(), features.lengths)
