"""Multi-head attention: over a sequence itself, in an encoder or a decoder, and over another."""

from typing import Any, NamedTuple

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import Padded
from asrkit.layers._basic import LayerNorm, Linear
from asrkit.layers._streaming import prepend_past
from asrkit.ops import _fused, _plain_layers
from asrkit.ops._plain_layers import AttentionSpan

_WHOLE_SEQUENCE = AttentionSpan()


class AttentionCache(NamedTuple):
    """The latest frames of each stream, as self-attention has projected them."""

    frames: tf.Tensor  # [batch, history, 3 * dim], the newest last.
    lengths: tf.Tensor  # [batch]: how many of them, counted from the end, each stream has had.


class _RotaryAttention(tf.Module):
    """The weights of self-attention with a layer norm before it and rotary positions."""

    def __init__(self, dim: int, num_heads: int) -> None:
        super().__init__()
        if dim % (2 * num_heads):
            raise UserError(
                f"attention's dim ({dim}) must be a multiple of twice its num_heads "
                f"({num_heads}), because rotary positions turn pairs of values"
            )
        self.dim, self.num_heads = dim, num_heads
        self.norm = LayerNorm(dim)
        self.query_key_value = Linear(dim, 3 * dim)
        self.output = Linear(dim, dim)


class SelfAttention(_RotaryAttention):
    """An encoder's self-attention: a layer norm, then heads with rotary positions (Su 2021)."""

    def initial_state(self, batch: tf.Tensor | int, history: int) -> AttentionCache:
        """Returns an empty cache with room for `history` frames, as many as the span's."""
        return AttentionCache(tf.zeros([batch, history, 3 * self.dim]), tf.zeros([batch], tf.int32))

    def __call__(
        self, x: Padded, span: AttentionSpan = _WHOLE_SEQUENCE, state: AttentionCache | None = None
    ) -> tuple[tf.Tensor, AttentionCache | None]:
        """Returns the output, [batch, time, dim], and the next state if it was given one."""
        frames = Padded(self.query_key_value(self.norm(x.values)), x.lengths)
        past, past_lengths = 0, None
        if state is not None:
            joined, latest = prepend_past(state.frames, frames)
            history = tf.shape(latest)[1] if latest.shape[1] is None else latest.shape[1]
            # Training starts from an empty cache, and should not pay for attending to it.
            if latest.shape[1] != 0 and not _is_known_to_be_zero(state.lengths):
                frames, past, past_lengths = joined, history, state.lengths
            state = AttentionCache(latest, tf.minimum(state.lengths + x.lengths, history))
        y = _fused.self_attention(frames, self.num_heads, past, span, past_lengths=past_lengths)
        return self.output(y), state


class CausalSelfAttention(_RotaryAttention):
    """A decoder's self-attention: each position sees itself and all the earlier ones.

    Its state, [batch, positions so far, 3 * dim], grows with each call.
    """

    def initial_state(self, batch: tf.Tensor | int, dtype: tf.DType = tf.float32) -> tf.Tensor:
        """Returns the state before the first position."""
        return tf.zeros([batch, 0, 3 * self.dim], dtype)

    def __call__(self, x: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the output for the next positions, [batch, time, dim], and the next state."""
        joined = tf.concat([state, self.query_key_value(self.norm(x))], 1)
        batch, time, _ = tf.unstack(tf.shape(joined))
        keys, span = Padded(joined, tf.fill([batch], time)), AttentionSpan(chunk=1)
        y = _fused.self_attention(keys, self.num_heads, tf.shape(state)[1], span)
        return self.output(y), joined


class CrossAttention(tf.Module):
    """A layer norm, then multi-head attention over another sequence, such as an encoder's."""

    def __init__(self, dim: int, source_dim: int, num_heads: int) -> None:
        super().__init__()
        if dim % num_heads:
            raise UserError(
                f"attention's dim ({dim}) must be a multiple of num_heads ({num_heads})"
            )
        self.num_heads = num_heads
        self.norm = LayerNorm(dim)
        self.query = Linear(dim, dim)
        self.key_value = Linear(source_dim, 2 * dim)
        self.output = Linear(dim, dim)

    def memory(self, source: Padded) -> Any:
        """Returns the keys, values and mask of [batch, frames, source_dim], to use in every call.

        They are a structure of tensors, [batch, ...] each.
        """
        key, value = _plain_layers.split_heads(self.key_value(source.zeroed()), 2, self.num_heads)
        return key, value, _plain_layers.attention_bias(source, 0, _WHOLE_SEQUENCE)

    def __call__(self, x: tf.Tensor, memory: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the output, [batch, time, dim], and its weights, [batch, heads, time, frames]."""
        (query,) = _plain_layers.split_heads(self.query(self.norm(x)), 1, self.num_heads)
        y, weights = _plain_layers.attend(query, *memory)
        return self.output(y), weights


def add_positions(x: tf.Tensor, first: tf.Tensor | int = 0) -> tf.Tensor:
    """Adds sinusoidal positions, counted from `first`, to [batch, time, dim] with an even dim."""
    speeds = _plain_layers.rotary_speeds(x.shape[2])
    angles = _plain_layers.angles(first, tf.shape(x)[1], speeds)
    return x + tf.cast(tf.concat([tf.sin(angles), tf.cos(angles)], -1), x.dtype)


def _is_known_to_be_zero(x: tf.Tensor) -> bool:
    """Returns whether `x` is all zeros whatever the graph's inputs, even if its size is unknown."""
    if tf.is_symbolic_tensor(x) and x.op.type == "Fill":
        x = x.op.inputs[1]
    value = tf.get_static_value(x)
    return value is not None and not value.any()
