"""Plays the training audio in recorded rooms."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Seed
from asrkit.corpus import Index
from asrkit.inputs._augmentation import ClipAugmentation


class Reverberation(ClipAugmentation):
    """Convolves the audio with a random impulse response, and keeps its timing and its energy."""

    def draw_clips(self, seeds: NDArray[np.int64], seconds: NDArray[np.float64]) -> Index:
        # The first channel: the mean of several microphones would have several direct paths.
        clips = super().draw_clips(seeds, seconds)
        return clips.replace(channels=np.maximum(clips.channels, 0))

    def combine_utterance(self, samples: tf.Tensor, clip: tf.Tensor, seed: Seed) -> tf.Tensor:
        count = tf.size(samples)
        direct_path = tf.argmax(tf.abs(clip), output_type=tf.int32)
        response = clip[: direct_path + count]  # The rest only rings on after the utterance.
        size = _power_of_two_from(count + tf.size(response) - 1)
        spectrum = tf.signal.rfft(samples, [size]) * tf.signal.rfft(response, [size])
        wet = tf.signal.irfft(spectrum, [size])[direct_path : direct_path + count]
        norm = tf.norm(wet)
        return tf.where(norm > 0, wet * tf.math.divide_no_nan(tf.norm(samples), norm), samples)


def _power_of_two_from(count: tf.Tensor) -> tf.Tensor:
    powers = tf.constant(2 ** np.arange(1, 31), tf.int32)
    return tf.reduce_min(tf.where(powers >= count, powers, powers[-1]))
