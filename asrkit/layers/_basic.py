"""Parts that treat each position alone, so they take plain tensors."""

from collections.abc import Callable

import tensorflow as tf

from asrkit.core import Seed, weight
from asrkit.core._fixed_weights import as_fixed
from asrkit.ops import _fused
from asrkit.ops._frozen_linear import frozen_linear

Activation = Callable[[tf.Tensor], tf.Tensor]


def swish(x: tf.Tensor) -> tf.Tensor:
    """Returns x * sigmoid(x), which is also called SiLU."""
    return _fused.swish(x)


def gelu(x: tf.Tensor) -> tf.Tensor:
    """Returns the Gaussian error linear unit of `x`, in its exact form with erf."""
    return _fused.gelu(x)


class Linear(tf.Module):
    """A dense layer: x @ kernel + bias, from [..., input_dim] to [..., output_dim]."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.kernel = weight([input_dim, output_dim], fan_in=input_dim)
        self.bias = weight([output_dim])

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        if (fixed := as_fixed(self.kernel)) is None:
            return _fused.linear(x, self.kernel, self.bias)
        y = frozen_linear(x, fixed.stored(), self.bias, fixed.rounds)
        if not fixed.factors:
            return y
        a, b = fixed.factors  # Neither A B nor its gradient is ever formed.
        narrow = _fused.linear(x, a, tf.zeros(a.shape[1])) * fixed.scale
        return y + _fused.linear(narrow, b, tf.zeros(b.shape[1]))


class LayerNorm(tf.Module):
    """Normalises the last axis, in float32 whatever the type of the input."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.scale = weight([dim], fill=1.0)
        self.bias = weight([dim])

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return _fused.layer_norm(x, self.scale, self.bias)


class FeedForward(tf.Module):
    """A layer norm, and two dense layers with an activation between them, on [..., dim]."""

    def __init__(self, dim: int, hidden_dim: int, activation: Activation = swish) -> None:
        super().__init__()
        self._activation = activation
        self.norm = LayerNorm(dim)
        self.hidden = Linear(dim, hidden_dim)
        self.output = Linear(hidden_dim, dim)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return self.without_norm(self.norm(x))

    def without_norm(self, x: tf.Tensor) -> tf.Tensor:
        """Applies the dense layers alone, for a block that normalises after its residual."""
        return self.output(self._activation(self.hidden(x)))


def dropout(x: tf.Tensor, rate: float, seed: Seed | None) -> tf.Tensor:
    """Zeroes a share `rate` of the values, and scales up the rest. Without a seed, does nothing."""
    if seed is None or rate == 0:
        return x
    return _fused.dropout(x, seed.tensor, int(rate * 2**32), 1 / (1 - rate))


def residual(
    x: tf.Tensor, y: tf.Tensor, rate: float, seed: Seed | None, scale: float = 1
) -> tf.Tensor:
    """Returns x + scale * dropout(y, rate, seed) in one pass, for [batch, time, dim]."""
    if seed is None or rate == 0:
        return x + (y if scale == 1 else scale * y)
    return _fused.add_dropped(y, seed.tensor, x, int(rate * 2**32), scale / (1 - rate))
