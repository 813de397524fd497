"""The E-Branchformer encoder (Kim et al. 2022), built from public parts alone."""

from typing import Any, Literal

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import Layer, MemoryEstimator, Padded, Seed, StagedLayer, StreamingLayer, fold
from asrkit.hyperparams import Define
from asrkit.layers._attention import SelfAttention
from asrkit.layers._basic import FeedForward, LayerNorm, Linear, dropout, gelu, residual
from asrkit.layers._convolution import DepthwiseConvolution
from asrkit.layers._streaming import Chunks, attention_span
from asrkit.layers._subsampling import Subsampling
from asrkit.ops._plain_layers import AttentionSpan


class EBranchformer(StreamingLayer, StagedLayer, MemoryEstimator):
    """An encoder whose blocks run self-attention beside a convolutional gating MLP."""

    class Params(Layer.Params):
        dim: int = Define(256, "The width of the blocks.", at_least=2)
        num_blocks: int = Define(12, "The number of blocks.", at_least=0)
        num_heads: int = Define(4, "Attention heads. dim / num_heads must be even.", at_least=1)
        gate_ratio: int = Define(
            2, "The width of each half of the gating MLP, as a multiple of dim.", at_least=1
        )
        kernel_size: int = Define(31, "Frames that the gate's convolution sees.", at_least=1)
        merge_kernel_size: int = Define(
            31, "Frames that the convolution which merges the branches sees.", at_least=1
        )
        feed_forward_ratio: int = Define(
            4, "The width of the feed-forward modules, as a multiple of dim.", at_least=1
        )
        subsampling: Literal[4, 8] = Define(4, "Feature frames in one encoded frame.")
        subsampling_channels: int | None = Define(
            None, "Channels of the subsampling's convolutions. None means dim.", at_least=1
        )
        chunks: Chunks.Params | None = Define(
            None, "The chunks to stream in. With None it sees all the frames, and cannot stream."
        )
        dropout: float = Define(
            0.1, "The dropout rate on each module's output.", at_least=0, at_most=0.99
        )

    p: Params

    def __init__(self, p: Params, input_dim: int) -> None:
        super().__init__(p, input_dim)
        self.output_dim = p.dim
        channels = p.subsampling_channels or p.dim
        self.subsampling = Subsampling(input_dim, channels, p.dim, p.subsampling)
        self.blocks = [_Block(p) for _ in range(p.num_blocks)]

    def output_lengths(self, lengths: Any) -> Any:
        return self.subsampling.output_lengths(lengths)

    @property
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
        if not self.p.chunks:  # Parts that get no state look both ways.
            return None, [(None, None, None)] * len(self.blocks)
        blocks = [block.initial_state(batch, self.p.chunks.history) for block in self.blocks]
        return self.subsampling.initial_state(batch), blocks

    def step(self, x: Padded, state: Any, seed: Seed | None = None) -> tuple[Padded, Any]:
        x, subsampling_state = self.subsampling(x, state[0])
        x = Padded(dropout(x.values, self.p.dropout, fold(seed, "input")), x.lengths)
        span, block_states = attention_span(self.p.chunks, fold(seed, "chunk")), []
        for number, block in enumerate(self.blocks):
            x, block_state = block(x, span, state[1][number], fold(seed, number))
            self.report_stage(x)
            block_states.append(block_state)
        return x, (subsampling_state, block_states)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p, time = self.p, self.output_lengths(frames)
        subsampling = 2 * p.subsampling * self.input_dim * (p.subsampling_channels or p.dim)
        block = (36 + 6 * p.feed_forward_ratio + 12 * p.gate_ratio) * p.dim + 3 * p.num_heads * time
        return time * (subsampling + p.num_blocks * block)


class _GatingMlp(tf.Module):
    """The local branch: half of a wide layer gates the other, after a convolution over time."""

    def __init__(self, dim: int, gate_dim: int, kernel_size: int) -> None:
        super().__init__()
        self.norm = LayerNorm(dim)
        self.hidden = Linear(dim, 2 * gate_dim)
        self.gate_norm = LayerNorm(gate_dim)
        self.convolution = DepthwiseConvolution(gate_dim, kernel_size)
        self.convolution.bias.assign(tf.ones([gate_dim]))  # The gate starts out open.
        self.output = Linear(gate_dim, dim)

    def __call__(self, x: Padded, state: Any) -> tuple[tf.Tensor, Any]:
        value, gate = tf.split(gelu(self.hidden(self.norm(x.values))), 2, -1)
        gate, state = self.convolution(Padded(self.gate_norm(gate), x.lengths), state)
        return self.output(value * gate), state


class _Block(tf.Module):
    """Both branches and their merging, between two feed-forward modules of half weight."""

    def __init__(self, p: EBranchformer.Params) -> None:
        super().__init__()
        self._dropout = p.dropout
        self.feed_forward_in = FeedForward(p.dim, p.feed_forward_ratio * p.dim)
        self.attention = SelfAttention(p.dim, p.num_heads)
        self.mlp = _GatingMlp(p.dim, p.gate_ratio * p.dim, p.kernel_size)
        self.merge_convolution = DepthwiseConvolution(2 * p.dim, p.merge_kernel_size)
        self.merge = Linear(2 * p.dim, p.dim)
        self.feed_forward_out = FeedForward(p.dim, p.feed_forward_ratio * p.dim)
        self.norm = LayerNorm(p.dim)

    def initial_state(self, batch: tf.Tensor | int, history: int) -> Any:
        return (
            self.attention.initial_state(batch, history),
            self.mlp.convolution.initial_state(batch),
            self.merge_convolution.initial_state(batch),
        )

    def __call__(
        self, x: Padded, span: AttentionSpan, state: Any, seed: Seed | None
    ) -> tuple[Padded, Any]:
        (y, lengths), rate = x, self._dropout
        y = residual(y, self.feed_forward_in(y), rate, fold(seed, "in"), 0.5)
        attended, attention_state = self.attention(Padded(y, lengths), span, state[0])
        gated, mlp_state = self.mlp(Padded(y, lengths), state[1])
        both = dropout(tf.concat([attended, gated], -1), rate, fold(seed, "branches"))
        mixed, merge_state = self.merge_convolution(Padded(both, lengths), state[2])
        y = residual(y, self.merge(both + mixed), rate, fold(seed, "merge"))
        y = residual(y, self.feed_forward_out(y), rate, fold(seed, "out"), 0.5)
        return Padded(self.norm(y), lengths), (attention_state, mlp_state, merge_state)
