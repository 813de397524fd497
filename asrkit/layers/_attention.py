"""Multi-head self-attention with rotary positions (Su et al. 2021)."""

import numpy as np
import tensorflow as tf

from asrkit.core import Padded
from asrkit.layers._basic import LayerNorm, Linear


class SelfAttention(tf.Module):
    """Each frame attends to the valid ones within `reach` of it. The padding must be finite."""

    def __init__(self, dim: int, num_heads: int, reach: int | None) -> None:
        super().__init__()
        self.reach = reach
        self.num_heads, self.head_dim = num_heads, dim // num_heads
        self.norm = LayerNorm(dim)
        self.query_key_value = Linear(dim, 3 * dim)
        self.output = Linear(dim, dim)

    def __call__(self, x: Padded) -> tf.Tensor:
        batch, time, _ = tf.unstack(tf.shape(x.values))
        projected = self.query_key_value(self.norm(x.values))
        projected = tf.reshape(projected, [batch, time, 3, self.num_heads, self.head_dim])
        query, key, value = tf.unstack(tf.transpose(projected, [2, 0, 3, 1, 4]))  # [B, H, T, D]

        scores = tf.matmul(rotate(query) * self.head_dim**-0.5, rotate(key), transpose_b=True)
        visible = tf.reshape(x.mask(), [batch, 1, 1, time])
        if self.reach is not None:
            visible &= tf.abs(tf.range(time) - tf.expand_dims(tf.range(time), 1)) <= self.reach
        shares = tf.nn.softmax(tf.cast(scores, tf.float32) + tf.where(visible, 0.0, -1e9))
        mixed = tf.transpose(tf.matmul(tf.cast(shares, value.dtype), value), [0, 2, 1, 3])
        return self.output(tf.reshape(mixed, [batch, time, self.num_heads * self.head_dim]))


def rotate(x: tf.Tensor) -> tf.Tensor:
    """Turns each pair (i, i + D / 2) of [..., T, D] by an angle in proportion to its time."""
    half = x.shape[-1] // 2
    speeds = tf.constant(10000.0 ** -(np.arange(half) / half), tf.float32)
    angles = tf.expand_dims(tf.cast(tf.range(tf.shape(x)[-2]), tf.float32), 1) * speeds
    cos, sin = tf.cast(tf.cos(angles), x.dtype), tf.cast(tf.sin(angles), x.dtype)
    first, second = tf.split(x, 2, -1)
    return x * tf.concat([cos, cos], -1) + tf.concat([second, first], -1) * tf.concat(
        [-sin, sin], -1
    )
