"""Whisper's encoder (Radford et al. 2022)."""

from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import MemoryEstimator, Padded, Seed, SplitLayer, fold, weight
from asrkit.hyperparams import Define
from asrkit.layers._basic import FeedForward, LayerNorm, Linear, dropout, gelu, residual
from asrkit.ops import _fused
from asrkit.ops._library import needs_plain_forms
from asrkit.ops._plain_layers import AttentionSpan

# In WhisperLogMel's units: its range below the peak, and its least value.
_RANGE, _SILENCE = 2.0, -1.5


class WhisperEncoder(SplitLayer, MemoryEstimator):
    """Two convolutions and a Transformer, over a window of a fixed length. The defaults are base's.

    It fills the window with WhisperLogMel's silence, and gives a frame for every two of the
    window's, those of the silence too.
    """

    class Params(SplitLayer.Params):
        dim: int = Define(512, "The width of the encoder.", at_least=4)
        num_blocks: int = Define(6, "How many Transformer blocks there are.", at_least=1)
        num_heads: int = Define(
            8, "Attention heads. dim must be a multiple of twice this.", at_least=1
        )
        feed_forward_dim: int = Define(2048, "The feed-forward width.", at_least=1)
        window_frames: int = Define(
            3000, "The input frames in a window, which is the longest input. Even.", at_least=2
        )
        dropout: float = Define(
            0.0, "The dropout rate on each module's output.", at_least=0, at_most=0.99
        )

    p: Params

    def __init__(self, p: Params, input_dim: int) -> None:
        super().__init__(p, input_dim)
        if p.window_frames % 2:
            raise UserError(f"a WhisperEncoder's window_frames ({p.window_frames}) must be even")
        self.output_dim = p.dim
        self.convolutions = [_Convolution(input_dim, p.dim, 1), _Convolution(p.dim, p.dim, 2)]
        self.blocks = [_Block(p) for _ in range(p.num_blocks)]
        self.norm = LayerNorm(p.dim)
        # A weight, because checkpoints have it, rounded in their own ways.
        self.positions = tf.Variable(_sinusoids(p.window_frames // 2, p.dim), trainable=False)

    @property
    def stage_count(self) -> int:
        return len(self.blocks)

    def parts_below(self, block: int) -> list[tf.Module]:
        return [
            *self.convolutions,
            *self.blocks[:block],
            *[self.norm] * (block == len(self.blocks)),
        ]

    def run_blocks(self, x: Padded, blocks: range, seed: Seed | None = None) -> Padded:
        y, lengths = x.values, self.output_lengths(x.lengths)
        if not blocks.start:
            y = self._window(x, is_training=seed is not None)
            for convolution in self.convolutions:
                y = convolution(y)
            y = dropout(y + tf.cast(self.positions, y.dtype), self.p.dropout, fold(seed, "input"))
        for number in blocks:
            y = self.blocks[number](y, fold(seed, number))
            self.report_stage(Padded(y, lengths))
        return Padded(self.norm(y) if blocks.stop == len(self.blocks) else y, lengths)

    def output_lengths(self, lengths: Any) -> Any:
        return (tf if tf.is_tensor(lengths) else np).sign(lengths) * (self.p.window_frames // 2)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p, time = self.p, self.p.window_frames // 2
        block = 12 * p.dim + 2 * p.feed_forward_dim + 2 * p.num_heads * time
        return np.ones_like(frames) * time * (8 * p.dim + p.num_blocks * block)

    def _window(self, x: Padded, is_training: bool) -> tf.Tensor:
        """Returns [batch, window_frames, input_dim]. Training may cut a slowed clip's end."""
        size, lengths = self.p.window_frames, x.lengths
        if not (is_training or needs_plain_forms()):
            message = f"asrkit: a WhisperEncoder takes at most {size} frames at a time"
            with tf.control_dependencies(
                [tf.debugging.Assert(tf.reduce_all(lengths <= size), [message])]
            ):
                lengths = tf.identity(lengths)
        values = x.values[:, :size]
        values = tf.pad(values, [[0, 0], [0, size - tf.shape(values)[1]], [0, 0]])
        # Not ensure_shape, which XLA turns into a dynamic dimension.
        values = tf.reshape(values, [-1, size, self.input_dim])
        valid = tf.expand_dims(Padded(values, lengths).mask(), 2)
        silence = tf.constant(_SILENCE, values.dtype)
        peak = tf.reduce_max(tf.where(valid, values, silence), [1, 2], keepdims=True)
        return tf.where(valid, values, tf.maximum(peak - _RANGE, silence))


class AttentionWeights(tf.Module):
    """The weights of self-attention with a layer norm before it, and no positions of its own."""

    def __init__(self, dim: int, num_heads: int) -> None:
        super().__init__()
        if dim % (2 * num_heads):
            raise UserError(
                f"attention's dim ({dim}) must be a multiple of twice its num_heads ({num_heads})"
            )
        self.num_heads = num_heads
        self.norm = LayerNorm(dim)
        self.query_key_value = Linear(dim, 3 * dim)
        self.output = Linear(dim, dim)

    def project(self, x: tf.Tensor) -> tf.Tensor:
        """Returns the queries, keys and values of [..., dim], side by side."""
        return self.query_key_value(self.norm(x))

    def attend(self, projected: tf.Tensor, past: tf.Tensor | int, span: AttentionSpan) -> tf.Tensor:
        """Returns the output for [batch, past + time, 3 * dim], which has no padding."""
        batch, time, _ = tf.unstack(tf.shape(projected))
        keys = Padded(projected, tf.fill([batch], time))
        return self.output(_fused.self_attention(keys, self.num_heads, past, span, rotary=False))


class _Block(tf.Module):
    def __init__(self, p: WhisperEncoder.Params) -> None:
        super().__init__()
        self._dropout = p.dropout
        self.attention = AttentionWeights(p.dim, p.num_heads)
        self.feed_forward = FeedForward(p.dim, p.feed_forward_dim, gelu)

    def __call__(self, x: tf.Tensor, seed: Seed | None) -> tf.Tensor:
        y = self.attention.attend(self.attention.project(x), 0, AttentionSpan())
        x = residual(x, y, self._dropout, fold(seed, "attention"))
        return residual(x, self.feed_forward(x), self._dropout, fold(seed, "feed_forward"))


class _Convolution(tf.Module):
    """A convolution over three frames, and a GELU."""

    def __init__(self, input_dim: int, output_dim: int, stride: int) -> None:
        super().__init__()
        self._stride = stride
        self.kernel = weight([3, input_dim, output_dim], fan_in=3 * input_dim)
        self.bias = weight([output_dim])

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(x, [[0, 0], [1, 1], [0, 0]])
        return gelu(_fused.strided_convolution(padded, self.kernel, self.bias, self._stride))


def _sinusoids(count: int, dim: int) -> tf.Tensor:
    angles = np.outer(np.arange(count), np.geomspace(1, 1e-4, dim // 2))
    return tf.constant(np.concatenate([np.sin(angles), np.cos(angles)], 1), tf.float32)
