"""The Conformer encoder (Gulati et al. 2020)."""

import functools
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import (
    Layer,
    MemoryEstimator,
    Padded,
    Seed,
    StagedLayer,
    StreamingLayer,
    fold,
)
from asrkit.hyperparams import Define
from asrkit.hyperparams._params import gives_way, giving_way
from asrkit.layers._attention import AttentionCache, SelfAttention
from asrkit.layers._basic import FeedForward, LayerNorm, dropout, residual
from asrkit.layers._convolution import ConvolutionModule
from asrkit.layers._streaming import Chunks, attention_span
from asrkit.layers._subsampling import Subsampling
from asrkit.ops._plain_layers import AttentionSpan


class _Past(NamedTuple):
    """A block's streaming state. Without chunks, both parts are None."""

    attention: AttentionCache | None = None
    convolution: tf.Tensor | None = None


class _State(NamedTuple):
    subsampling: list[tf.Tensor] | None
    blocks: list[_Past]


class Conformer(StreamingLayer, StagedLayer, MemoryEstimator):
    """An encoder that subsamples features, then applies Conformer blocks."""

    class Params(Layer.Params):
        dim: int = Define(256, "The width of the blocks.", at_least=2)
        num_blocks: int = Define(16, "The number of blocks.", at_least=0)
        num_heads: int = Define(4, "Attention heads. dim / num_heads must be even.", at_least=1)
        attention_reach: int | None = Define(
            None, "Encoded frames that attention sees on each side. None is all.", at_least=0
        )
        kernel_size: int = Define(31, "Encoded frames that a block's convolution sees.", at_least=1)
        feed_forward_ratio: int = Define(
            4, "The width of the feed-forward modules, as a multiple of dim.", at_least=1
        )
        subsampling: Literal[4, 8] = Define(4, "Feature frames in one encoded frame.")
        depthwise_subsampling: bool = Define(
            False, "Make the subsampling's convolutions after the first depthwise, and so cheaper."
        )
        subsampling_channels: int | None = Define(
            None, "Channels of the subsampling's convolutions. None means dim.", at_least=1
        )
        residual_convolutions: int = Define(
            0,
            "More 3x3 convolutions after the subsampling's. They suit a small corpus.",
            at_least=0,
        )
        upsampling: int = giving_way(
            Define(
                1,
                "Splits each encoded frame into this many narrower ones at the output, so that "
                "characters fit into few frames.",
                at_least=1,
            )
        )
        convolution_first: bool = Define(False, "Put convolution before attention in each block.")
        chunks: Chunks.Params | None = Define(
            None, "The chunks to stream in. With None it sees all the frames, and cannot stream."
        )
        dropout: float = Define(
            0.1, "The dropout rate on each module's output.", at_least=0, at_most=0.99
        )
        recompute: bool = Define(
            False,
            "Save memory: run each block again for its gradient, and keep only its input.",
            role="runtime",
        )

    p: Params

    def __init__(self, p: Params, input_dim: int) -> None:
        super().__init__(p, input_dim)
        if p.dim % (2 * p.num_heads):
            raise UserError(
                f"the encoder's dim ({p.dim}) must be a multiple of twice its num_heads "
                f"({p.num_heads}), because rotary positions turn pairs of values"
            )
        if p.chunks and not p.chunks.training_sizes:
            raise UserError("the encoder's chunks.training_sizes needs at least one size")
        if p.dim % (parts := _upsampling(p)):
            raise UserError(
                f"the encoder's dim ({p.dim}) must be a multiple of its upsampling ({parts})"
            )
        self.output_dim = p.dim // parts
        channels = p.subsampling_channels or p.dim
        self.subsampling = Subsampling(
            input_dim,
            channels,
            p.dim,
            p.subsampling,
            p.depthwise_subsampling,
            p.residual_convolutions,
        )
        self.blocks = [_Block(p) for _ in range(p.num_blocks)]

    def output_lengths(self, lengths: Any) -> Any:
        return self.subsampling.output_lengths(lengths) * _upsampling(self.p)

    @functools.cached_property  # Unlike a property, it lets a subclass assign to the name.
    def stage_count(self) -> int:
        return len(self.blocks)

    @property
    def step_frames(self) -> int | None:
        return self.p.chunks.size * self.p.subsampling if self.p.chunks else None

    @classmethod
    def set_chunk_frames(cls, p: Params, frames: int) -> int:
        if not p.chunks:
            raise UserError("chunk_ms is for a model that was trained with task.encoder.chunks")
        p.chunks.size = max(round(frames / p.subsampling), 1)
        return p.chunks.size * p.subsampling

    def initial_state(self, batch: tf.Tensor | int) -> Any:
        if not self.p.chunks:
            return _State(None, [_Past()] * len(self.blocks))
        history = self.p.chunks.history
        blocks = [
            _Past(
                each.attention.initial_state(batch, history), each.convolution.initial_state(batch)
            )
            for each in self.blocks
        ]
        return _State(self.subsampling.initial_state(batch), blocks)

    def step(self, x: Padded, state: Any, seed: Seed | None = None) -> tuple[Padded, Any]:
        x, subsampling_state = self.subsampling(x, state.subsampling)
        x = Padded(dropout(x.values, self.p.dropout, fold(seed, "input")), x.lengths)
        span = attention_span(self.p.chunks, fold(seed, "chunk"), self.p.attention_reach)
        pasts = []
        for number, block in enumerate(self.blocks):
            values, past = block(x, span, state.blocks[number], fold(seed, number))
            x = Padded(values, x.lengths)
            self.report_stage(_upsampled(x, self.p))
            pasts.append(past)
        return _upsampled(x, self.p), _State(subsampling_state, pasts)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p, time = self.p, self.output_lengths(frames) // _upsampling(self.p)
        maps = 2 * p.subsampling + p.residual_convolutions
        subsampling = maps * self.input_dim * (p.subsampling_channels or p.dim)
        block = (30 + 6 * p.feed_forward_ratio) * p.dim + 3 * p.num_heads * time
        return time * (subsampling + p.num_blocks * block)


def _upsampling(p: Conformer.Params) -> int:
    return p.upsampling if gives_way(p, "upsampling") else 1


def _upsampled(x: Padded, p: Conformer.Params) -> Padded:
    if (parts := _upsampling(p)) == 1:
        return x
    batch, time = tf.shape(x.values)[0], tf.shape(x.values)[1]
    return Padded(tf.reshape(x.values, [batch, time * parts, p.dim // parts]), x.lengths * parts)


class _Block(tf.Module):
    """Self-attention and a convolution module, between two feed-forward modules of half weight."""

    def __init__(self, p: Conformer.Params) -> None:
        super().__init__()
        self.p = p
        self.feed_forward_in = FeedForward(p.dim, p.feed_forward_ratio * p.dim)
        self.attention = SelfAttention(p.dim, p.num_heads)
        self.convolution = ConvolutionModule(p.dim, p.kernel_size)
        self.feed_forward_out = FeedForward(p.dim, p.feed_forward_ratio * p.dim)
        self.norm = LayerNorm(p.dim)

    def __call__(
        self, x: Padded, span: AttentionSpan, past: _Past, seed: Seed | None
    ) -> tuple[tf.Tensor, _Past]:
        next_pasts = []

        def apply(values: tf.Tensor) -> tf.Tensor:
            values, next_past = self._apply(values, x.lengths, span, past, seed)
            next_pasts.append(next_past)
            return values

        y = (tf.recompute_grad(apply) if self.p.recompute and seed else apply)(x.values)
        return y, next_pasts[0]

    def _apply(
        self, x: tf.Tensor, lengths: tf.Tensor, span: AttentionSpan, past: _Past, seed: Seed | None
    ) -> tuple[tf.Tensor, _Past]:
        rate = self.p.dropout
        cache, frames = past
        x = residual(x, self.feed_forward_in(x), rate, fold(seed, 0), 0.5)
        for number in (1, 2):
            if self.p.convolution_first == (number == 1):
                y, frames = self.convolution(Padded(x, lengths), frames)
            else:
                y, cache = self.attention(Padded(x, lengths), span, cache)
            x = residual(x, y, rate, fold(seed, number))
        x = residual(x, self.feed_forward_out(x), rate, fold(seed, 3), 0.5)
        return self.norm(x), _Past(cache, frames)
