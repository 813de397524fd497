"""audio/spec_augment.cc in plain TensorFlow, for XLA. A seed gives the same masks in both."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.core._padded import Padded

_INCREMENT = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_SHIFT_WAVES, _GAIN_WAVES = 3, 5


class Settings(NamedTuple):
    """The attributes of the op."""

    freq_mask_count: int
    freq_mask_max_bins: int
    time_mask_count: int
    time_mask_max_frames: int
    time_mask_max_ratio: float
    time_masks_per_frame: float
    time_warp_max_frames: int
    freq_warp_bins: float
    filter_gain: float


class _Random:
    """SplitMix64 for each row. Its state only counts, so many draws can be made at once."""

    def __init__(self, seeds: tf.Tensor) -> None:
        self._state = tf.expand_dims(tf.bitcast(seeds, tf.uint64), 1)

    def draw(self, count: int, where: tf.Tensor | bool = True) -> tf.Tensor:
        """Returns the next 64-bit numbers, [batch, count]. Only the rows `where` use them up."""
        steps = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(_INCREMENT)
        z = self._state + steps
        self._state = tf.where(where, z[:, -1:], self._state) if count else self._state
        for shift, factor in _ROUNDS:
            z = _with_shifted(z, shift) * np.uint64(factor)
        return _with_shifted(z, 31)


def spec_augment(features: Padded, seeds: tf.Tensor, p: Settings) -> tf.Tensor:
    """Returns the augmented values, [batch, time, bins]."""
    (values, _), random = features, _Random(seeds)
    frames, bins = tf.expand_dims(features.lengths, 1), tf.shape(values)[2]
    if p.time_warp_max_frames:
        values = _warped_in_time(values, frames, p.time_warp_max_frames, random)
    if p.freq_warp_bins or p.filter_gain:
        values = _warped_and_filtered(values, p, random)

    def share(ratio: float) -> tf.Tensor:
        return tf.minimum(tf.cast(ratio * tf.cast(frames, tf.float32), tf.int32), frames)

    widest = tf.minimum(p.freq_mask_max_bins, bins)
    by_bin = tf.reduce_any(_masks(random.draw(2 * p.freq_mask_count), widest, bins, bins), 1)
    widest = tf.minimum(p.time_mask_max_frames, share(p.time_mask_max_ratio))
    by_frame = _masks(random.draw(2 * p.time_mask_count), widest, frames, tf.shape(values)[1])
    if p.time_masks_per_frame:
        by_frame &= tf.expand_dims(tf.range(p.time_mask_count) < share(p.time_masks_per_frame), 2)
    is_masked = tf.expand_dims(by_bin, 1) | tf.expand_dims(tf.reduce_any(by_frame, 1), 2)
    values = tf.where(is_masked, 0.0, values)
    return tf.where(tf.expand_dims(features.mask(), 2), values, features.values)


def _masks(draws: tf.Tensor, widest: tf.Tensor, length: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Returns the places under each mask, [batch, masks, size], from two draws for each."""
    widths = _up_to(draws[:, ::2], widest)
    places = tf.range(size) - tf.expand_dims(_up_to(draws[:, 1::2], length - widths), 2)
    return (places >= 0) & (places < tf.expand_dims(widths, 2))


def _warped_in_time(values: tf.Tensor, frames: tf.Tensor, most: int, random: _Random) -> tf.Tensor:
    shift, last = tf.clip_by_value((frames - 3) // 2, 0, most), frames - 1
    first, second = tf.split(random.draw(2, shift > 0), 2, 1)
    old = shift + 1 + _up_to(first, tf.maximum(frames - 3 - 2 * shift, 0))
    new, time = old - shift + _up_to(second, 2 * shift), tf.range(tf.shape(values)[1])
    # Each frame's source, as a fraction: float32 would be too coarse.
    span = tf.where(time < new, new, tf.maximum(last - new, 1))
    scaled = tf.where(time < new, time * old, old * span + (time - new) * (last - old))
    left = tf.clip_by_value(scaled // span, 0, tf.maximum(last - 1, 0))
    fraction = tf.cast(scaled - left * span, tf.float32) / tf.cast(span, tf.float32)
    before, after = (
        tf.gather(values, tf.minimum(left + each, time[-1]), batch_dims=1) for each in (0, 1)
    )
    warped = before + tf.expand_dims(fraction, 2) * (after - before)
    return tf.where(tf.expand_dims(shift > 0, 2), warped, values)


def _warped_and_filtered(values: tf.Tensor, p: Settings, random: _Random) -> tf.Tensor:
    draws = random.draw(1 + _SHIFT_WAVES + _GAIN_WAVES)
    signed = iter(
        tf.split(tf.cast(_up_to(draws, 2**24), tf.float32) / 2**23 - 1, draws.shape[1], 1)
    )
    last = tf.shape(values)[2] - 1
    places = tf.cast(tf.range(last + 1), tf.float32)
    angles = np.pi * places / tf.cast(tf.maximum(last, 1), tf.float32)
    sources, offsets = places, 2 * p.filter_gain * next(signed)
    for wave in range(1, _GAIN_WAVES + 1):
        if wave <= _SHIFT_WAVES:
            sources += p.freq_warp_bins / wave * next(signed) * tf.sin(wave * angles)
        offsets += p.filter_gain * next(signed) * tf.cos(wave * angles)
    sources = tf.clip_by_value(sources, 0, places[-1])
    low = tf.cast(sources, tf.int32)
    below, above = (
        tf.gather(values, tf.minimum(low + x, last), axis=2, batch_dims=1) for x in (0, 1)
    )
    fraction = tf.expand_dims(sources - tf.floor(sources), 1)
    return below + fraction * (above - below) + tf.expand_dims(offsets, 1)


def _up_to(draws: tf.Tensor, most: tf.Tensor | int) -> tf.Tensor:
    """Returns integers from 0 to `most`, both included."""
    return tf.cast(draws % tf.cast(most + 1, tf.uint64), tf.int32)


def _with_shifted(z: tf.Tensor, shift: int) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(z, tf.bitwise.right_shift(z, shift))
