"""Checks that every layer should pass, for your own layers too."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from asrkit.core import Layer, Padded


def random_padded(lengths: Sequence[int], dim: int, seed: int = 0) -> Padded:
    """Normal random values, in the padding too."""
    values = np.random.default_rng(seed).normal(size=[len(lengths), max(lengths), dim])
    return Padded(tf.constant(values, tf.float32), tf.constant(lengths, tf.int32))


def pad_with_nan(x: Padded, extra_frames: int = 0) -> Padded:
    """The same sequences, with NaN in the padding and `extra_frames` more of it."""
    values = np.pad(x.values, [(0, 0), (0, extra_frames)] + [(0, 0)] * (len(x.values.shape) - 2))
    for row, length in enumerate(np.asarray(x.lengths)):
        values[row, length:] = np.nan
    return Padded(tf.constant(values), x.lengths)


def check_layer(layer: Layer, lengths: Sequence[int] = (23, 12, 5, 1, 0)) -> None:
    """Raises AssertionError unless padding is invisible, and the layer's sizes are as it says."""
    x = random_padded(lengths, layer.input_dim)
    with tf.GradientTape() as tape:
        together = layer(pad_with_nan(x, extra_frames=3))
        total = tf.reduce_sum(tf.square(together.zeroed()))
    np.testing.assert_equal(together.values.shape[-1], layer.output_dim, "output_dim is wrong")
    np.testing.assert_array_equal(
        together.lengths, layer.output_lengths(np.array(lengths)), "output_lengths is wrong"
    )
    for row, length in enumerate(lengths):
        alone = layer(Padded(x.values[row : row + 1, :length], x.lengths[row : row + 1]))
        frames = int(together.lengths[row])
        np.testing.assert_allclose(
            together.values[row, :frames],
            alone.values[0, :frames],
            atol=1e-4,
            equal_nan=False,
            err_msg=f"a sequence of length {length} depends on the padding or on the other rows",
        )
    for gradient in tape.gradient(total, layer.trainable_variables):
        if gradient is not None and not np.isfinite(tf.convert_to_tensor(gradient)).all():
            raise AssertionError("NaN in the padding reaches a gradient")
