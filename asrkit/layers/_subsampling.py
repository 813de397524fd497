"""The convolutions that turn features into an encoder's first, and fewer, frames."""

from typing import Any

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import Padded, weight
from asrkit.core._padded import checked, within_bounds
from asrkit.layers._basic import LayerNorm, Linear
from asrkit.layers._streaming import prepend_past
from asrkit.ops import _fused
from asrkit.ops._plain_layers import Window
from asrkit.ops._separable_subsampling import has_kernel, separable_subsampling


class Subsampling(tf.Module):
    """3x3 convolutions with stride 2 over time and frequency, until `factor` frames make one.

    With `depthwise`, those after the first are depthwise separable. Then come `residual` more
    with stride 1, each added to its input, a dense layer and, with `norm`, a layer norm.
    """

    def __init__(
        self,
        num_bins: int,
        channels: int,
        output_dim: int,
        factor: int,
        depthwise: bool = False,
        residual: int = 0,
        norm: bool = True,
    ) -> None:
        super().__init__()
        if factor < 2 or factor.bit_count() != 1:
            raise UserError(f"a subsampling's factor must be 2, 4, 8 or so on, but is {factor}")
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
        self._flat_dim = -(-num_bins // factor) * channels
        self.output = Linear(self._flat_dim, output_dim)
        # Without it the signal starts out far weaker than what the blocks add to it.
        self.norm = LayerNorm(output_dim) if norm else tf.identity

    def output_lengths(self, lengths: Any) -> Any:
        """Returns the lengths divided by `factor`, rounded up."""
        return (lengths + self.factor - 1) // self.factor

    def initial_state(self, batch: tf.Tensor | int) -> list[tf.Tensor]:
        """Returns the frames of zeros that each convolution reads before a stream's first."""
        bins, state = self.num_bins, []
        for kernel, stride in zip(self.kernels, self.strides, strict=True):
            state.append(tf.zeros([batch, 3 - stride, bins, kernel.shape[2]]))
            bins = -(-bins // stride)
        return state

    def __call__(
        self, x: Padded, state: list[tf.Tensor] | None = None
    ) -> tuple[Padded, list[tf.Tensor] | None]:
        """Maps [batch, time, num_bins] to [batch, time / factor, output_dim], and checks it first.

        Given a state it is causal, and also returns the next state.
        """
        x = self._checked(x)
        x = Padded(tf.expand_dims(x.values, 3), x.lengths)
        next_state = []
        for number, stride in enumerate(self.strides):
            frames, window = x, Window(stride, 1, 1)
            if state is not None:
                frames, past = prepend_past(state[number], x)
                window = Window(stride, 0, stride - 1)
                next_state.append(past)
            y = self._convolve(frames, number, window)
            x = Padded(x.values + y if stride == 1 else y, (x.lengths + stride - 1) // stride)
        return self._projected(x), next_state or None

    def _checked(self, x: Padded) -> Padded:
        x = within_bounds(checked(x, "features", self.num_bins))
        # A batch with no frames at all gets one of padding, since convolutions refuse none.
        missing = tf.maximum(1 - tf.shape(x.values)[1], 0)
        return Padded(tf.pad(x.values, [[0, 0], [0, missing], [0, 0]]), x.lengths)

    def _projected(self, x: Padded) -> Padded:
        batch, time, _, _ = tf.unstack(tf.shape(x.values))
        flat = tf.reshape(x.values, [batch, time, self._flat_dim])
        return Padded(self.norm(self.output(flat)), x.lengths)

    def _convolve(self, x: Padded, number: int, window: Window) -> tf.Tensor:
        kernel, bias = self.kernels[number], self.biases[number]
        if not 0 < number <= len(self.pointwise):
            return _fused.convolution(x, kernel, bias, window)
        frames = tf.pad(x.zeroed(), window.padding())
        y = tf.nn.depthwise_conv2d(frames, tf.cast(kernel, frames.dtype), [1, 2, 2, 1], "VALID")
        return tf.nn.relu(self.pointwise[number - 1](y + tf.cast(bias, y.dtype)))


class SeparableSubsampling(Subsampling):
    """FastConformer's subsampling: depthwise separable, and with no norm."""

    def __init__(self, num_bins: int, channels: int, output_dim: int, factor: int) -> None:
        super().__init__(num_bins, channels, output_dim, factor, depthwise=True, norm=False)

    def for_inference(self, x: Padded) -> Padded:
        """Returns what a call does, in less time and memory, unless a gradient is then taken."""
        is_plain = all(type(each) is Linear for each in self.pointwise)
        if not (self.factor == 8 and is_plain and has_kernel(x.values)):
            return self(x)[0]
        x = self._checked(x)
        y = separable_subsampling(
            x,
            tf.stack([tf.reshape(each, [3, 3, self.channels]) for each in self.kernels]),
            tf.stack(list(self.biases)),
            tf.stack([each.kernel for each in self.pointwise]),
            tf.stack([each.bias for each in self.pointwise]),
        )
        return self._projected(Padded(y, self.output_lengths(x.lengths)))
