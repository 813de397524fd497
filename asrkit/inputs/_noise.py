"""Mixes recordings of noise into the training audio."""

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core import Padded
from asrkit.corpus import Index
from asrkit.hyperparams import Define
from asrkit.inputs._augmentation import ClipAugmentation
from asrkit.inputs._random import uniform, uniform_tensor


class Noise(ClipAugmentation):
    """Adds a random stretch of a random recording, repeated if it is too short."""

    class Params(ClipAugmentation.Params):
        snr_db: tuple[float, float] = Define(
            (10.0, 20.0),
            "The range of the signal-to-noise ratio, over the whole utterance.",
            at_least=-60,
            at_most=120,
        )

    def draw_clips(self, seeds: NDArray[np.int64], seconds: NDArray[np.float64]) -> Index:
        clips = super().draw_clips(seeds, seconds)  # It takes each seed's draws 0 and 1.
        wanted = np.ceil(seconds * clips.sample_rates).astype(np.int64) + 8
        counts = np.minimum(wanted, clips.num_samples)
        offsets = (uniform(seeds, 3)[2] * (clips.num_samples - counts + 1)).astype(np.int64)
        return clips.replace(starts=np.maximum(clips.starts, 0) + offsets, num_samples=counts)

    def combine_batch(self, audio: Padded, clips: Padded, seeds: tf.Tensor) -> Padded:
        low, high = self.p.snr_db
        snr_db = low + uniform_tensor(seeds, 3) * (high - low)
        gains = tf.cast(10 ** (-snr_db / 20), tf.float32)
        periods = tf.expand_dims(tf.maximum(clips.lengths, 1), 1)
        times = tf.range(tf.shape(audio.values)[1]) % periods
        looped = tf.gather(tf.pad(clips.zeroed(), [[0, 0], [0, 1]]), times, batch_dims=1)
        speech, noise = audio.zeroed(), Padded(looped, audio.lengths).zeroed()
        speech_norm, noise_norm = (tf.sqrt(tf.reduce_sum(tf.square(x), 1)) for x in (speech, noise))
        scales = gains * tf.math.divide_no_nan(speech_norm, noise_norm)
        return Padded(speech + tf.expand_dims(scales, 1) * noise, audio.lengths)
