"""The Conformer's two uses of convolution. Both read the padding as zeros."""

from typing import Any

import tensorflow as tf

from asrkit.core import Padded, weight
from asrkit.layers._basic import LayerNorm, Linear, swish


class Subsampling(tf.Module):
    """Two 3x3 convolutions with stride 2, over time and frequency: a quarter of the frames."""

    def __init__(self, num_bins: int, channels: int, output_dim: int) -> None:
        super().__init__()
        self.kernels = [weight([3, 3, each, channels], fan_in=9 * each) for each in (1, channels)]
        # Not zeros: a masked frame would reach the norm as zeros, where its gradient is huge.
        self.biases = [weight([channels], fan_in=9 * each) for each in (1, channels)]
        self.output = Linear(self.output_lengths(num_bins) * channels, output_dim)
        # Without it the signal starts out far weaker than what the blocks add to it.
        self.norm = LayerNorm(output_dim)

    @staticmethod
    def output_lengths(lengths: Any) -> Any:
        return (lengths + 3) // 4

    def __call__(self, x: Padded) -> Padded:
        # A batch with no frames at all gets one of padding, since convolutions refuse none.
        missing = tf.maximum(1 - tf.shape(x.values)[1], 0)
        x = Padded(tf.expand_dims(tf.pad(x.values, [[0, 0], [0, missing], [0, 0]]), 3), x.lengths)
        for weights in zip(self.kernels, self.biases, strict=True):
            kernel, bias = (tf.cast(each, x.values.dtype) for each in weights)
            # "SAME" would shift the frames, depending on whether the padded length is even.
            y = tf.nn.conv2d(x.zeroed(), kernel, 2, [[0, 0], [1, 1], [1, 1], [0, 0]])
            x = Padded(tf.nn.relu(tf.nn.bias_add(y, bias)), (x.lengths + 1) // 2)
        batch, time, _, _ = tf.unstack(tf.shape(x.values))
        flat = tf.reshape(x.values, [batch, time, self.output.kernel.shape[0]])
        return Padded(self.norm(self.output(flat)), x.lengths)


class ConvolutionModule(tf.Module):
    """A gated linear unit, then a depthwise convolution over time."""

    def __init__(self, dim: int, kernel_size: int) -> None:
        super().__init__()
        self.norm = LayerNorm(dim)
        self.gate = Linear(dim, 2 * dim)
        self.kernel = weight([1, kernel_size, dim, 1], fan_in=kernel_size)
        self.inner_norm = LayerNorm(dim)
        self.output = Linear(dim, dim)

    def __call__(self, x: Padded) -> tf.Tensor:
        value, gate = tf.split(self.gate(self.norm(x.values)), 2, -1)
        gated = Padded(value * tf.sigmoid(gate), x.lengths).zeroed()
        kernel = tf.cast(self.kernel, gated.dtype)
        y = tf.nn.depthwise_conv2d(tf.expand_dims(gated, 1), kernel, [1, 1, 1, 1], "SAME")
        return self.output(swish(self.inner_norm(tf.squeeze(y, 1))))
