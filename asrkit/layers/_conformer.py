"""The Conformer encoder (Gulati et al. 2020)."""

from typing import Any, Literal, NamedTuple

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import Layer, MemoryEstimator, Padded, Seed, StreamingLayer, fold
from asrkit.core._padded import checked, within_bounds
from asrkit.hyperparams import Configurable, Define
from asrkit.layers._attention import SelfAttention
from asrkit.layers._basic import FeedForward, LayerNorm, dropout, residual
from asrkit.layers._convolution import ConvolutionModule, Subsampling
from asrkit.ops._plain_layers import AttentionSpan


class Chunks(Configurable):
    """Makes a Conformer stream: it looks no further than the end of the current chunk."""

    class Params(Configurable.Params):
        size: int = Define(
            8,
            "Encoded frames in a chunk, outside training.",
            at_least=1,
            at_most=10**6,
            role="search",
        )
        training_sizes: tuple[int, ...] = Define(
            (4, 8, 16, 32), "Each batch is trained with one of these.", at_least=1, at_most=10**6
        )
        history: int = Define(
            64, "Frames before its chunk that attention sees.", at_least=0, at_most=10**6
        )


class _Past(NamedTuple):
    attention: tf.Tensor | None = None
    convolution: tf.Tensor | None = None


class _State(NamedTuple):
    subsampling: list[tf.Tensor] | None
    blocks: list[_Past]


class Conformer(StreamingLayer, MemoryEstimator):
    """Subsamples features, then applies Conformer blocks."""

    class Params(Layer.Params):
        dim: int = Define(256, "The width of the blocks.", at_least=2)
        num_blocks: int = Define(16, "The depth.", at_least=0)
        num_heads: int = Define(4, "Attention heads. Each gets an even share of dim.", at_least=1)
        attention_reach: int | None = Define(
            None, "Frames that attention sees on each side. None is all.", at_least=0
        )
        kernel_size: int = Define(31, "Frames that a block's convolution sees.", at_least=1)
        feed_forward_ratio: int = Define(4, "Feed-forward width, over dim.", at_least=1)
        subsampling: Literal[4, 8] = Define(4, "Feature frames in an encoded one.")
        depthwise_subsampling: bool = Define(False, "Cheaper convolutions, after the first.")
        subsampling_channels: int | None = Define(None, "None means dim.", at_least=1)
        residual_convolutions: int = Define(
            0,
            "More 3x3 convolutions after the subsampling's. They suit a small corpus.",
            at_least=0,
        )
        convolution_first: bool = Define(False, "Put convolution before attention in each block.")
        chunks: Chunks.Params | None = Define(None, "None sees all the frames, and cannot stream.")
        dropout: float = Define(0.1, "On each module's output.", at_least=0, at_most=0.99)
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
        self.output_dim = p.dim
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
        return self.subsampling.output_lengths(lengths)

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        return self._stages(x, None, seed)[0][-1]

    @property
    def step_frames(self) -> int | None:
        return self.p.chunks.size * self.p.subsampling if self.p.chunks else None

    def initial_state(self, batch: tf.Tensor | int, dtype: tf.DType = tf.float32) -> _State:
        if not self.p.chunks:
            return _State(None, [_Past()] * len(self.blocks))
        blocks = [
            _Past(each.attention.no_past(batch, dtype), each.convolution.no_past(batch, dtype))
            for each in self.blocks
        ]
        return _State(self.subsampling.no_past(batch, dtype), blocks)

    def step(self, x: Padded, state: _State, seed: Seed | None = None) -> tuple[Padded, _State]:
        stages, state = self._stages(x, state, seed)
        return stages[-1], state

    def _stages(
        self, x: Padded, state: _State | None, seed: Seed | None
    ) -> tuple[list[Padded], _State]:
        """The frames after the subsampling and after each block."""
        x = within_bounds(checked(x, "features", self.input_dim))
        state = state or self.initial_state(tf.shape(x.values)[0], x.values.dtype)
        x, last_frames = self.subsampling(x, state.subsampling)
        stages = [Padded(dropout(x.values, self.p.dropout, fold(seed, "input")), x.lengths)]
        sight, pasts = self._sight(fold(seed, "chunk")), []
        for number, block in enumerate(self.blocks):
            values, past = block(stages[-1], sight, state.blocks[number], fold(seed, number))
            stages.append(Padded(values, x.lengths))
            pasts.append(past)
        return stages, _State(last_frames, pasts)

    def _sight(self, seed: Seed | None) -> AttentionSpan:
        chunks, reach = self.p.chunks, self.p.attention_reach
        if not chunks:
            return AttentionSpan(reach)
        size = chunks.size
        if seed:
            sizes = chunks.training_sizes
            pick = tf.random.stateless_uniform([], seed.tensor, 0, len(sizes), tf.int32)
            size = tf.gather(sizes, pick)
        return AttentionSpan(reach, size, chunks.history)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p, time = self.p, self.output_lengths(frames)
        maps = 2 * p.subsampling + p.residual_convolutions
        subsampling = maps * self.input_dim * (p.subsampling_channels or p.dim)
        block = (30 + 6 * p.feed_forward_ratio) * p.dim + 3 * p.num_heads * time
        return time * (subsampling + p.num_blocks * block)


class _Block(tf.Module):
    def __init__(self, p: Conformer.Params) -> None:
        super().__init__()
        self.p = p
        self.feed_forward_in = FeedForward(p.dim, p.feed_forward_ratio * p.dim)
        self.attention = SelfAttention(p.dim, p.num_heads)
        self.convolution = ConvolutionModule(p.dim, p.kernel_size)
        self.feed_forward_out = FeedForward(p.dim, p.feed_forward_ratio * p.dim)
        self.norm = LayerNorm(p.dim)

    def __call__(
        self, x: Padded, sight: AttentionSpan, past: _Past, seed: Seed | None
    ) -> tuple[tf.Tensor, _Past]:
        def apply(values: tf.Tensor) -> tuple[tf.Tensor, _Past]:
            return self._apply(values, x.lengths, sight, past, seed)

        if self.p.recompute and seed:  # Training has no use for the next past.
            return tf.recompute_grad(lambda values: apply(values)[0])(x.values), past
        return apply(x.values)

    def _apply(
        self, x: tf.Tensor, lengths: tf.Tensor, sight: AttentionSpan, past: _Past, seed: Seed | None
    ) -> tuple[tf.Tensor, _Past]:
        rate = self.p.dropout
        keys, frames = past
        x = residual(x, self.feed_forward_in(x), rate, fold(seed, 0), 0.5)
        for number in (1, 2):
            if self.p.convolution_first == (number == 1):
                y, frames = self.convolution(Padded(x, lengths), frames)
            else:
                y, keys = self.attention(Padded(x, lengths), sight, keys)
            x = residual(x, y, rate, fold(seed, number))
        x = residual(x, self.feed_forward_out(x), rate, fold(seed, 3), 0.5)
        if self.p.chunks and keys is not None:
            keys = keys[:, tf.maximum(tf.shape(keys)[1] - self.p.chunks.history, 0) :]
        return self.norm(x), _Past(keys, frames)
