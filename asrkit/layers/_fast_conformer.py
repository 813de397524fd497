"""The FastConformer encoder (Rekesh et al. 2023), as NVIDIA's Parakeet models have it."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import Layer, MemoryEstimator, Padded, Seed, SplitLayer, fold, weight
from asrkit.hyperparams import Configurable, Define
from asrkit.layers._basic import FeedForward, LayerNorm, Linear, dropout, residual
from asrkit.layers._convolution import FixedBatchNorm
from asrkit.layers._shared_trace import SharedTrace
from asrkit.layers._subsampling import SeparableSubsampling
from asrkit.ops import _fused
from asrkit.ops._packed import Packing
from asrkit.ops._plain_layers import angles

Sinusoids = tuple[tf.Tensor, tf.Tensor]
"""The cosines and the sines of each distance in frames, [1, time, dim / 2] each."""


class FastConformerLayout(Configurable):
    """The sizes of a FastConformer, which must fit its pretrained weights."""

    class Params(Configurable.Params):
        dim: int = Define(1024, "The width of the blocks.", at_least=2)
        num_blocks: int = Define(
            24, "The number of blocks. If the checkpoint has more, its first ones load.", at_least=0
        )
        num_heads: int = Define(8, "Attention heads. They must divide dim.", at_least=1)
        feed_forward_dim: int = Define(4096, "The width of the feed-forward modules.", at_least=1)
        kernel_size: int = Define(
            9, "The width of the depthwise convolutions, which is odd.", at_least=1
        )
        subsampling_factor: int = Define(
            8, "Frames of features for each encoded frame: a power of two.", at_least=2
        )
        subsampling_channels: int = Define(
            256, "The channels of the subsampling's convolutions.", at_least=1
        )
        scale_input: bool = Define(True, "Multiply the subsampled frames by the root of dim.")


class FastConformer(SplitLayer, MemoryEstimator):
    """Depthwise-separable subsampling, then Conformer blocks with relative positions."""

    class Params(Layer.Params):
        layout: FastConformerLayout.Params | None = Define(
            None,
            "Sizes and structure. None is that of train.init_from, or else Parakeet CTC 0.6b's.",
            role="inherited",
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
        self._layout = layout = _checked(p.layout or FastConformerLayout.Params())
        self.output_dim = layout.dim
        sizes = input_dim, layout.subsampling_channels, layout.dim, layout.subsampling_factor
        self.subsampling = SeparableSubsampling(*sizes)
        self.blocks = [_Block(layout, p.dropout) for _ in range(layout.num_blocks)]
        self._shared_trace = SharedTrace()

    @property
    def stage_count(self) -> int:
        return len(self.blocks)

    def output_lengths(self, lengths: Any) -> Any:
        return self.subsampling.output_lengths(lengths)

    def parts_below(self, block: int) -> list[tf.Module]:
        return [self.subsampling, *self.blocks[:block]]

    def run_blocks(self, x: Padded, blocks: range, seed: Seed | None = None) -> Padded:
        if not blocks.start:
            x = self.subsampling(x)[0] if seed else self.subsampling.for_inference(x)
        packing, dim = Packing.of(x), self.output_dim
        y = packing.pack(x.values)
        if not blocks.start:
            y *= dim**0.5 if self._layout.scale_input else 1
            y = dropout(y, self.p.dropout, fold(seed, "input"))
        speeds = (10000.0 ** -(np.arange(0, dim, 2) / dim)).astype(np.float32)
        turns = tf.expand_dims(angles(0, packing.time, speeds), 0)
        sinusoids = tf.cast(tf.cos(turns), y.dtype), tf.cast(tf.sin(turns), y.dtype)
        is_untraced = not seed and packing.places is not None and tf.executing_eagerly()
        for number in blocks:
            block = self.blocks[number]
            apply = functools.partial(
                block, packing=packing, sinusoids=sinusoids, seed=fold(seed, number)
            )
            if is_untraced:
                y = self._shared_trace(block, y, packing, sinusoids)
            else:
                y = tf.recompute_grad(apply)(y) if self.p.recompute and seed else apply(y)
            self.report_stage(packing.unpack(y))
        return packing.unpack(y)

    def estimate_memory(self, frames: Any, tokens: Any) -> Any:
        p, time = self._layout, self.output_lengths(frames)
        block = 26 * p.dim + 4 * p.feed_forward_dim + 4 * p.num_heads * time
        kept = block + p.num_blocks * p.dim if self.p.recompute else p.num_blocks * block
        return frames * self.input_dim * p.subsampling_channels + time * kept


def _checked(p: FastConformerLayout.Params) -> FastConformerLayout.Params:
    """Returns the layout, or raises a UserError if no encoder can be built from it."""
    if p.dim % 2 or p.dim % p.num_heads:
        raise UserError(
            f"the encoder's layout.dim ({p.dim}) must be even, and a multiple of its num_heads "
            f"({p.num_heads})"
        )
    if p.kernel_size % 2 == 0:
        raise UserError(f"the encoder's layout.kernel_size must be odd, but is {p.kernel_size}")
    return p


class _RelativeAttention(tf.Module):
    """A layer norm, and self-attention that also scores how far each key is from its query."""

    def __init__(self, dim: int, num_heads: int) -> None:
        super().__init__()
        self.norm = LayerNorm(dim)
        self.query, self.key, self.value, self.output = (Linear(dim, dim) for _ in range(4))
        # Apart, because a cosine is even and a sine is odd: one product serves both directions.
        self.from_cosines, self.from_sines = (weight([dim // 2, dim], dim) for _ in range(2))
        self.content_bias = weight([num_heads, dim // num_heads])
        self.position_bias = weight([num_heads, dim // num_heads])

    def __call__(self, x: tf.Tensor, packing: Packing, sinusoids: Sinusoids) -> tf.Tensor:
        x, no_bias = self.norm(x), tf.zeros([x.shape[2]])
        mixed = packing.relative_attention(
            self.query(x),
            self.key(x),
            self.value(x),
            _fused.linear(sinusoids[0], self.from_cosines, no_bias),
            _fused.linear(sinusoids[1], self.from_sines, no_bias),
            self.content_bias,
            self.position_bias,
        )
        return self.output(mixed)


class _Convolution(tf.Module):
    """What a ConvolutionModule with a fixed batch norm computes, on packed frames."""

    def __init__(self, dim: int, kernel_size: int) -> None:
        super().__init__()
        self.norm = LayerNorm(dim)
        self.gate = Linear(dim, 2 * dim)
        self.kernel = weight([1, kernel_size, dim, 1], fan_in=kernel_size)
        self.inner_norm = FixedBatchNorm(dim)
        self.output = Linear(dim, dim)

    def __call__(self, x: tf.Tensor, packing: Packing) -> tf.Tensor:
        gates, norm = self.gate(self.norm(x)), self.inner_norm
        return self.output(packing.convolution(gates, self.kernel, norm.scale, norm.bias))


class _Block(tf.Module):
    """Half a feed-forward module, attention, a convolution, the other half, and a layer norm."""

    def __init__(self, p: FastConformerLayout.Params, rate: float) -> None:
        super().__init__()
        self._rate = rate
        self.feed_forward_in = FeedForward(p.dim, p.feed_forward_dim)
        self.attention = _RelativeAttention(p.dim, p.num_heads)
        self.convolution = _Convolution(p.dim, p.kernel_size)
        self.feed_forward_out = FeedForward(p.dim, p.feed_forward_dim)
        self.norm = LayerNorm(p.dim)

    def __call__(
        self, x: tf.Tensor, packing: Packing, sinusoids: Sinusoids, seed: Seed | None = None
    ) -> tf.Tensor:
        rate = self._rate
        x = residual(x, self.feed_forward_in(x), rate, fold(seed, 0), 0.5)
        x = residual(x, self.attention(x, packing, sinusoids), rate, fold(seed, 1))
        x = residual(x, self.convolution(x, packing), rate, fold(seed, 2))
        x = residual(x, self.feed_forward_out(x), rate, fold(seed, 3), 0.5)
        return self.norm(x)
