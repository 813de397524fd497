"""The Conformer's two uses of convolution. Both read the padding as zeros.

Given the `past`, the last frames before these, each is causal, and also returns the next past.
"""

from typing import Any

import tensorflow as tf

from asrkit.core import Padded, weight
from asrkit.layers._basic import LayerNorm, Linear, swish


class Subsampling(tf.Module):
    """3x3 convolutions with stride 2 over time and frequency, until `factor` frames make one."""

    def __init__(
        self, num_bins: int, channels: int, output_dim: int, factor: int, depthwise: bool = False
    ) -> None:
        super().__init__()
        self.factor, self.num_bins, self.channels = factor, num_bins, channels
        later = factor.bit_length() - 2
        shapes = [(1, channels), *[(channels, 1 if depthwise else channels)] * later]
        fans = [9, *[9 if depthwise else 9 * channels] * later]
        self.kernels = [weight([3, 3, *s], fan) for s, fan in zip(shapes, fans, strict=True)]
        # Not zeros: a masked frame would reach the norm as zeros, where its gradient is huge.
        self.biases = [weight([channels], fan) for fan in fans]
        self.pointwise = [Linear(channels, channels) for _ in range(later if depthwise else 0)]
        self.output = Linear(self.output_lengths(num_bins) * channels, output_dim)
        # Without it the signal starts out far weaker than what the blocks add to it.
        self.norm = LayerNorm(output_dim)

    def output_lengths(self, lengths: Any) -> Any:
        return (lengths + self.factor - 1) // self.factor

    def no_past(self, batch: tf.Tensor, dtype: tf.DType) -> list[tf.Tensor]:
        return [
            tf.zeros([batch, 1, -(-self.num_bins // 2**number), kernel.shape[2]], dtype)
            for number, kernel in enumerate(self.kernels)
        ]

    def __call__(
        self, x: Padded, past: list[tf.Tensor] | None = None
    ) -> tuple[Padded, list[tf.Tensor]]:
        # A batch with no frames at all gets one of padding, since convolutions refuse none.
        missing = tf.maximum(1 - tf.shape(x.values)[1], 0)
        x = Padded(tf.expand_dims(tf.pad(x.values, [[0, 0], [0, missing], [0, 0]]), 3), x.lengths)
        last_frames = []
        for number in range(len(self.kernels)):
            frames = x.zeroed() if past is None else tf.concat([past[number], x.zeroed()], 1)
            last_frames.append(frames[:, -1:])
            x = Padded(self._halve(frames, number, int(past is None)), (x.lengths + 1) // 2)
        batch, time, _, _ = tf.unstack(tf.shape(x.values))
        flat = tf.reshape(x.values, [batch, time, self.output.kernel.shape[0]])
        return Padded(self.norm(self.output(flat)), x.lengths), last_frames

    def _halve(self, x: tf.Tensor, number: int, zeros_before: int) -> tf.Tensor:
        kernel, bias = (tf.cast(each[number], x.dtype) for each in (self.kernels, self.biases))
        # "SAME" would shift the frames, depending on whether the padded length is even.
        padding = [[0, 0], [zeros_before, 1], [1, 1], [0, 0]]
        if number and self.pointwise:
            y = tf.nn.depthwise_conv2d(tf.pad(x, padding), kernel, [1, 2, 2, 1], "VALID")
            return tf.nn.relu(self.pointwise[number - 1](tf.nn.bias_add(y, bias)))
        return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 2, padding), bias))


class ConvolutionModule(tf.Module):
    """A gated linear unit, then a depthwise convolution over time."""

    def __init__(self, dim: int, kernel_size: int) -> None:
        super().__init__()
        self.norm = LayerNorm(dim)
        self.gate = Linear(dim, 2 * dim)
        self.kernel = weight([1, kernel_size, dim, 1], fan_in=kernel_size)
        self.inner_norm = LayerNorm(dim)
        self.output = Linear(dim, dim)

    def no_past(self, batch: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        _, size, dim, _ = self.kernel.shape
        return tf.zeros([batch, size - 1, dim], dtype)

    def __call__(
        self, x: Padded, past: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        value, gate = tf.split(self.gate(self.norm(x.values)), 2, -1)
        frames = Padded(value * tf.sigmoid(gate), x.lengths).zeroed()
        if past is not None:
            frames = tf.concat([past, frames], 1)
            past = frames[:, tf.shape(x.values)[1] :]
        kernel, padding = tf.cast(self.kernel, frames.dtype), "SAME" if past is None else "VALID"
        y = tf.nn.depthwise_conv2d(tf.expand_dims(frames, 1), kernel, [1, 1, 1, 1], padding)
        return self.output(swish(self.inner_norm(tf.squeeze(y, 1)))), past
