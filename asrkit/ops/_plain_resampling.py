"""audio/resample.cc as a strided convolution, for XLA, between rates that are known in advance."""

import math
from fractions import Fraction

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.ops._plain_layers import exact_convolution

_ZERO_CROSSINGS, _CUTOFF, _KAISER_BETA = 32, 0.94, 7.86


def resampled(samples: tf.Tensor, ratio: Fraction, count: tf.Tensor) -> tf.Tensor:
    """Returns `count` samples of each row of [batch, time] at `ratio` times its rate.

    The kernel has a channel for each of the ratio's `numerator` phases, so that must be small.
    """
    if ratio == 1:
        return _cut_or_padded(samples, 0, count)
    (up, down), (kernel, reach) = ratio.as_integer_ratio(), _kernel(ratio)
    blocks = (count + up - 1) // up
    padded = _cut_or_padded(samples, reach - 1, (blocks - 1) * down + len(kernel))
    phases = exact_convolution(tf.expand_dims(padded, 2), kernel, down)
    return tf.reshape(phases, [-1, blocks * up])[:, :count]


def _cut_or_padded(samples: tf.Tensor, before: int, size: tf.Tensor) -> tf.Tensor:
    after = tf.maximum(size - before - tf.shape(samples)[1], 0)
    return tf.pad(samples, [[0, 0], [before, after]])[:, :size]


def _kernel(ratio: Fraction) -> tuple[NDArray[np.float32], int]:
    """Returns a Kaiser-windowed sinc at each phase, [width, 1, phases], and its half width."""
    (up, down), scale = ratio.as_integer_ratio(), min(1.0, float(ratio))
    reach = 4 * math.ceil(_ZERO_CROSSINGS / scale / 4)
    offsets = np.arange(1 - reach, reach + down)[:, np.newaxis] - np.arange(up) * down / up
    window = np.i0(_KAISER_BETA * np.sqrt(np.maximum(1 - (offsets / reach) ** 2, 0)))
    taps = _CUTOFF * scale * np.sinc(_CUTOFF * scale * offsets) * window / np.i0(_KAISER_BETA)
    taps *= (-reach < offsets) & (offsets <= reach)
    return taps[:, np.newaxis].astype(np.float32), reach
