"""Depthwise convolutions over time, which read the padding as zeros.

Without a state, a frame's window is centred on it. With one, the window ends at the frame.
"""

from collections.abc import Callable

import tensorflow as tf

from asrkit.core import Padded, weight
from asrkit.layers._basic import Activation, LayerNorm, Linear, swish
from asrkit.layers._streaming import prepend_past
from asrkit.ops import _fused


class DepthwiseConvolution(tf.Module):
    """A convolution over time of each channel alone, with a bias."""

    def __init__(self, dim: int, kernel_size: int) -> None:
        super().__init__()
        self.kernel = weight([1, kernel_size, dim, 1], fan_in=kernel_size)
        self.bias = weight([dim])

    def initial_state(self, batch: tf.Tensor | int) -> tf.Tensor:
        """Returns the zeros before a stream's first frame, [batch, kernel_size - 1, dim]."""
        _, size, dim, _ = self.kernel.shape
        return tf.zeros([batch, size - 1, dim])

    def __call__(
        self, x: Padded, state: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the output, [batch, time, dim], and the next state if it was given one."""
        y, state = _convolve(_fused.depthwise_convolution, x, self.kernel, state)
        return y + tf.cast(self.bias, y.dtype), state


class FixedBatchNorm(tf.Module):
    """A batch norm with its running statistics folded in, so that no row depends on another."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.scale = weight([dim], fill=1.0)
        self.bias = weight([dim])

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return x * tf.cast(self.scale, x.dtype) + tf.cast(self.bias, x.dtype)


class ConvolutionModule(tf.Module):
    """The Conformer's convolution module, with a layer norm in place of its batch norm.

    It is a layer norm, a gated linear unit, a depthwise convolution, `inner_norm(dim)`, the
    activation and a dense layer.
    """

    def __init__(
        self,
        dim: int,
        kernel_size: int,
        inner_norm: Callable[[int], tf.Module] = LayerNorm,
        activation: Activation = swish,
    ) -> None:
        super().__init__()
        self._activation = activation
        self.norm = LayerNorm(dim)
        self.gate = Linear(dim, 2 * dim)
        self.kernel = weight([1, kernel_size, dim, 1], fan_in=kernel_size)
        self.inner_norm = inner_norm(dim)
        self.output = Linear(dim, dim)

    def initial_state(self, batch: tf.Tensor | int) -> tf.Tensor:
        """Returns the zeros before a stream's first frame, [batch, kernel_size - 1, 2 * dim]."""
        _, size, dim, _ = self.kernel.shape
        return tf.zeros([batch, size - 1, 2 * dim])

    def __call__(
        self, x: Padded, state: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the output, [batch, time, dim], and the next state if it was given one."""
        frames = Padded(self.gate(self.norm(x.values)), x.lengths)
        y, state = _convolve(_fused.gated_convolution, frames, self.kernel, state)
        return self.output(self._activation(self.inner_norm(y))), state


def _convolve(
    convolution: Callable[[Padded, tf.Tensor, int], tf.Tensor],
    x: Padded,
    kernel: tf.Tensor,
    state: tf.Tensor | None,
) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Applies `convolution`, centred or causal, and returns its output and the next state."""
    earlier = kernel.shape[1] - 1
    if state is None:
        return convolution(x, kernel, earlier // 2), None
    joined, state = prepend_past(state, x)
    return convolution(joined, kernel, earlier)[:, earlier:], state
