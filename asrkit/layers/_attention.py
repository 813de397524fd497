"""Multi-head attention. Self-attention has rotary positions (Su et al. 2021)."""

import numpy as np
import tensorflow as tf

from asrkit.core import Padded
from asrkit.layers._basic import LayerNorm, Linear


class SelfAttention(tf.Module):
    """The padding must be finite."""

    def __init__(self, dim: int, num_heads: int) -> None:
        super().__init__()
        self.num_heads, self.head_dim = num_heads, dim // num_heads
        self.norm = LayerNorm(dim)
        self.query_key_value = Linear(dim, 3 * dim)
        self.output = Linear(dim, dim)

    def no_past(self, batch: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.zeros([batch, 2, self.num_heads, 0, self.head_dim], dtype)

    def __call__(
        self, x: tf.Tensor, bias: tf.Tensor, past: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """`past` has the keys and values of earlier frames. It comes back with those of `x` too."""
        query, key, value = split_heads(self.query_key_value(self.norm(x)), 3, self.num_heads)
        if past is not None:
            past = tf.concat([past, tf.stack([key, value], 1)], 3)
            key, value = tf.unstack(past, 2, 1)
        # Positions count from the oldest key, so that they stay small in an endless stream.
        first = tf.shape(key)[2] - tf.shape(query)[2]
        return self.output(attend(rotate(query, first), rotate(key), value, bias)[0]), past


def split_heads(x: tf.Tensor, parts: int, num_heads: int) -> list[tf.Tensor]:
    """[B, T, parts * dim] to that many of [B, H, T, dim / H]."""
    batch, time, _ = tf.unstack(tf.shape(x))
    x = tf.reshape(x, [batch, time, parts, num_heads, x.shape[-1] // (parts * num_heads)])
    return tf.unstack(tf.transpose(x, [2, 0, 3, 1, 4]))


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mixed values [B, T, dim], and each head's shares [B, H, T, keys]."""
    _, num_heads, _, head_dim = query.shape
    scores = tf.matmul(query * head_dim**-0.5, key, transpose_b=True)
    shares = tf.nn.softmax(tf.cast(scores, tf.float32) + bias)
    mixed = tf.transpose(tf.matmul(tf.cast(shares, value.dtype), value), [0, 2, 1, 3])
    batch, time, _, _ = tf.unstack(tf.shape(mixed))
    return tf.reshape(mixed, [batch, time, num_heads * head_dim]), shares


def attention_bias(
    x: Padded,
    past: tf.Tensor | int = 0,
    reach: int | None = None,
    chunk: tf.Tensor | int | None = None,
    history: int | None = None,
) -> tf.Tensor:
    """Is added to the scores of `past` frames and then those of `x`, to hide some of them.

    A frame sees the valid ones within `reach`, as far as the end of its own chunk, and as far as
    `history` frames before the start of it.
    """
    time = tf.shape(x.values)[1]
    keys, queries = tf.range(-past, time), tf.expand_dims(tf.range(time), 1)
    visible = keys < tf.reshape(x.lengths, [-1, 1, 1, 1])
    if reach is not None:
        visible &= tf.abs(keys - queries) <= reach
    if chunk is not None:
        starts = queries // chunk * chunk
        visible &= keys - starts < chunk
        if history is not None:
            visible &= starts - keys <= history
    return tf.where(visible, 0.0, -1e9)


def angles_of(x: tf.Tensor, first: tf.Tensor | int) -> tf.Tensor:
    """[T, D / 2] for [..., T, D]: each turns at its own speed as time goes on from `first`."""
    half = x.shape[-1] // 2
    speeds = tf.constant(10000.0 ** -(np.arange(half) / half), tf.float32)
    return tf.expand_dims(tf.cast(first + tf.range(tf.shape(x)[-2]), tf.float32), 1) * speeds


def rotate(x: tf.Tensor, first: tf.Tensor | int = 0) -> tf.Tensor:
    """Turns each pair (i, i + D / 2) of [..., T, D] by an angle in proportion to its time."""
    angles = angles_of(x, first)
    cos, sin = tf.cast(tf.cos(angles), x.dtype), tf.cast(tf.sin(angles), x.dtype)
    first, second = tf.split(x, 2, -1)
    return x * tf.concat([cos, cos], -1) + tf.concat([second, first], -1) * tf.concat(
        [-sin, sin], -1
    )
