"""The Conformer's two uses of convolution. Both read the padding as zeros.

Given the `past`, the last frames before these, each is causal, and also returns the next past.
"""

from typing import Any

import tensorflow as tf

from asrkit.core import Padded, weight
from asrkit.layers._basic import Activation, LayerNorm, Linear
from asrkit.ops import _fused
from asrkit.ops._plain_layers import Window


class Subsampling(tf.Module):
    """3x3 convolutions with stride 2 over time and frequency, until `factor` frames make one.

    Then `residual` more with stride 1, each added to its input.
    """

    def __init__(
        self,
        num_bins: int,
        channels: int,
        output_dim: int,
        factor: int,
        depthwise: bool = False,
        residual: int = 0,
    ) -> None:
        super().__init__()
        self.factor, self.num_bins, self.channels = factor, num_bins, channels
        later = factor.bit_length() - 2
        shapes = [(1, channels), *[(channels, 1 if depthwise else channels)] * later]
        self.strides = [2] * len(shapes) + [1] * residual
        shapes += [(channels, channels)] * residual
        fans = [9, *[9 if depthwise else 9 * channels] * later, *[9 * channels] * residual]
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
        bins, past = self.num_bins, []
        for kernel, stride in zip(self.kernels, self.strides, strict=True):
            past.append(tf.zeros([batch, 3 - stride, bins, kernel.shape[2]], dtype))
            bins = -(-bins // stride)
        return past

    def __call__(
        self, x: Padded, past: list[tf.Tensor] | None = None
    ) -> tuple[Padded, list[tf.Tensor]]:
        # A batch with no frames at all gets one of padding, since convolutions refuse none.
        missing = tf.maximum(1 - tf.shape(x.values)[1], 0)
        x = Padded(tf.expand_dims(tf.pad(x.values, [[0, 0], [0, missing], [0, 0]]), 3), x.lengths)
        last_frames = []
        for number, stride in enumerate(self.strides):
            frames, window = x, Window(stride, 1, 1)
            if past is not None:
                frames = Padded(tf.concat([past[number], x.values], 1), x.lengths + 3 - stride)
                window = Window(stride, 0, stride - 1)
                last_frames.append(frames.zeroed()[:, stride - 3 :])
            y = self._convolve(frames, number, window)
            x = Padded(x.values + y if stride == 1 else y, (x.lengths + stride - 1) // stride)
        batch, time, _, _ = tf.unstack(tf.shape(x.values))
        flat = tf.reshape(x.values, [batch, time, self.output.kernel.shape[0]])
        return Padded(self.norm(self.output(flat)), x.lengths), last_frames

    def _convolve(self, x: Padded, number: int, window: Window) -> tf.Tensor:
        kernel, bias = self.kernels[number], self.biases[number]
        if not 0 < number <= len(self.pointwise):
            return _fused.convolution(x, kernel, bias, window)
        frames = tf.pad(x.zeroed(), window.padding())
        y = tf.nn.depthwise_conv2d(frames, tf.cast(kernel, frames.dtype), [1, 2, 2, 1], "VALID")
        return tf.nn.relu(self.pointwise[number - 1](y + tf.cast(bias, y.dtype)))


class ConvolutionModule(tf.Module):
    """A gated linear unit, then a depthwise convolution over time."""

    def __init__(
        self,
        dim: int,
        kernel_size: int,
        inner_norm: type[tf.Module] = LayerNorm,
        activation: Activation = _fused.swish,
    ) -> None:
        super().__init__()
        self._activation = activation
        self.norm = LayerNorm(dim)
        self.gate = Linear(dim, 2 * dim)
        self.kernel = weight([1, kernel_size, dim, 1], fan_in=kernel_size)
        self.inner_norm = inner_norm(dim)
        self.output = Linear(dim, dim)

    def no_past(self, batch: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        _, size, dim, _ = self.kernel.shape
        return tf.zeros([batch, size - 1, 2 * dim], dtype)

    def __call__(
        self, x: Padded, past: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        frames, earlier = self.gate(self.norm(x.values)), self.kernel.shape[1] - 1
        if past is None:
            y = _fused.gated_convolution(Padded(frames, x.lengths), self.kernel, earlier // 2)
        else:
            joined = Padded(tf.concat([past, frames], 1), x.lengths + earlier)
            y = _fused.gated_convolution(joined, self.kernel, earlier)[:, earlier:]
            past = joined.zeroed()[:, tf.shape(frames)[1] :]
        return self.output(self._activation(self.inner_norm(y))), past
