"""Multi-head self-attention with rotary positions (Su et al. 2021)."""

import tensorflow as tf

from asrkit.core import Padded
from asrkit.layers._basic import LayerNorm, Linear
from asrkit.ops import _fused
from asrkit.ops._plain_layers import AttentionSpan


class SelfAttention(tf.Module):
    def __init__(self, dim: int, num_heads: int) -> None:
        super().__init__()
        self.dim, self.num_heads = dim, num_heads
        self.norm = LayerNorm(dim)
        self.query_key_value = Linear(dim, 3 * dim)
        self.output = Linear(dim, dim)

    def no_past(self, batch: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.zeros([batch, 0, 3 * self.dim], dtype)

    def __call__(
        self, x: Padded, sight: AttentionSpan, past: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """`past` has the keys and values of earlier frames. It comes back with those of `x` too."""
        frames, earlier = self.query_key_value(self.norm(x.values)), 0
        if past is not None:
            earlier = tf.shape(past)[1]
            frames = past = tf.concat([past, frames], 1)
        keys = Padded(frames, x.lengths + earlier)
        return self.output(_fused.self_attention(keys, self.num_heads, earlier, sight)), past
