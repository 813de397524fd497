"""The convolutions of a depthwise-separable subsampling by 8, as one kernel and in plain form."""

from typing import Any

import tensorflow as tf

from asrkit.core._padded import Padded
from asrkit.ops import _plain_layers as plain
from asrkit.ops._library import is_native, kernels, threads

_WINDOW = plain.Window(stride=2, before=1, after=1)


def has_kernel(values: tf.Tensor) -> bool:
    """Returns whether `separable_subsampling` can run on these features."""
    return is_native(values)


def separable_subsampling(x: Padded, *weights: tf.Tensor) -> tf.Tensor:
    """Returns what `plain_separable_subsampling` does. Its gradient computes that again."""
    return kernels().asrkit_separable_subsampling(*x, *weights, threads=threads())


def plain_separable_subsampling(
    x: Padded,
    windows: tf.Tensor,
    biases: tf.Tensor,
    pointwise_kernels: tf.Tensor,
    pointwise_biases: tf.Tensor,
) -> tf.Tensor:
    """Maps [B, T, bins] to [B, T / 8, bins / 8, C] by three 3x3 convolutions with stride 2.

    `windows` is [3, 3, 3, C] and `biases` [3, C], with the first axis for the convolution. The
    second and the third are depthwise, and a pointwise one follows each. All three end in a ReLU.
    """
    frames = Padded(tf.expand_dims(x.values, 3), x.lengths)
    y = plain.convolution(frames, tf.expand_dims(windows[0], 2), biases[0], _WINDOW)
    for stage in (1, 2):
        frames = Padded(y, (frames.lengths + 1) // 2)
        kernel = tf.cast(tf.expand_dims(windows[stage], 3), y.dtype)
        padded = tf.pad(frames.zeroed(), _WINDOW.padding())
        y = tf.nn.depthwise_conv2d(padded, kernel, [1, 2, 2, 1], "VALID")
        y += tf.cast(biases[stage], y.dtype)
        y = tf.nn.relu(plain.linear(y, pointwise_kernels[stage - 1], pointwise_biases[stage - 1]))
    return Padded(y, (frames.lengths + 1) // 2).zeroed()


@tf.RegisterGradient("AsrkitSeparableSubsampling")
def _gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    values, lengths, *weights = op.inputs
    with tf.GradientTape() as tape:
        tape.watch([values, *weights])
        y = plain_separable_subsampling(Padded(values, lengths), *weights)
    by_values, *by_weights = tape.gradient(y, [values, *weights], upstream)
    return by_values, None, *by_weights
