"""Parts that treat each position alone, so they take plain tensors."""

import tensorflow as tf

from asrkit.core import Seed, weight


class Linear(tf.Module):
    """x @ kernel + bias, over the last axis."""

    def __init__(self, input_dim: int, output_dim: int) -> None:
        super().__init__()
        self.kernel = weight([input_dim, output_dim], fan_in=input_dim)
        self.bias = weight([output_dim])

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        # One large product: a broadcast one has a far slower gradient.
        input_dim, output_dim = self.kernel.shape
        kernel, bias = tf.cast(self.kernel, x.dtype), tf.cast(self.bias, x.dtype)
        y = tf.nn.bias_add(tf.matmul(tf.reshape(x, [-1, input_dim]), kernel), bias)
        return tf.reshape(y, tf.concat([tf.shape(x)[:-1], [output_dim]], 0))


class LayerNorm(tf.Module):
    """Normalises the last axis, in float32 whatever the type of the input."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.scale = weight([dim], fill=1.0)
        self.bias = weight([dim])

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        wide = tf.cast(x, tf.float32)
        centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
        return tf.cast(centred * tf.math.rsqrt(variance + 1e-5) * self.scale + self.bias, x.dtype)


class FeedForward(tf.Module):
    def __init__(self, dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.norm = LayerNorm(dim)
        self.hidden = Linear(dim, hidden_dim)
        self.output = Linear(hidden_dim, dim)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return self.output(swish(self.hidden(self.norm(x))))


def dropout(x: tf.Tensor, rate: float, seed: Seed | None) -> tf.Tensor:
    """Zeroes a share `rate` of the values, and scales up the rest. Without a seed, does nothing."""
    if seed is None or rate == 0:
        return x
    kept = tf.random.stateless_uniform(tf.shape(x), seed.tensor) >= rate
    return x * (tf.cast(kept, x.dtype) / (1 - rate))


def swish(x: tf.Tensor) -> tf.Tensor:
    return x * tf.sigmoid(x)
