"""The Conformer encoder (Gulati et al. 2020)."""

from typing import Any

import tensorflow as tf

from asrkit._errors import UserError
from asrkit.core import Layer, Padded, Seed
from asrkit.core._padded import checked
from asrkit.core._seed import fold
from asrkit.hyperparams import Define
from asrkit.layers._attention import SelfAttention
from asrkit.layers._basic import LayerNorm, Linear, dropout, swish
from asrkit.layers._convolution import ConvolutionModule, Subsampling


class Conformer(Layer):
    """Subsamples features four times, then applies Conformer blocks."""

    class Params(Layer.Params):
        dim: int = Define(256, "The width of the blocks.", at_least=2)
        num_blocks: int = Define(16, "The depth.", at_least=0)
        num_heads: int = Define(4, "Attention heads. Each gets an even share of dim.", at_least=1)
        attention_reach: int | None = Define(
            None, "Frames that attention sees on each side. None is all.", at_least=0
        )
        kernel_size: int = Define(31, "Frames that a block's convolution sees.", at_least=1)
        feed_forward_ratio: int = Define(4, "Feed-forward width, over dim.", at_least=1)
        subsampling_channels: int | None = Define(None, "None means dim.", at_least=1)
        convolution_first: bool = Define(False, "Put convolution before attention in each block.")
        dropout: float = Define(0.1, "On each module's output.", at_least=0, at_most=0.99)
        recompute: bool = Define(
            False, "Save memory: run each block again for its gradient, and keep only its input."
        )

    p: Params

    def __init__(self, p: Params, input_dim: int) -> None:
        super().__init__(p, input_dim)
        if p.dim % (2 * p.num_heads):
            raise UserError(
                f"the encoder's dim ({p.dim}) must be a multiple of twice its num_heads "
                f"({p.num_heads}), because rotary positions turn pairs of values"
            )
        self.output_dim = p.dim
        self.subsampling = Subsampling(input_dim, p.subsampling_channels or p.dim, p.dim)
        self.blocks = [_Block(p) for _ in range(p.num_blocks)]

    def output_lengths(self, lengths: Any) -> Any:
        return self.subsampling.output_lengths(lengths)

    def __call__(self, x: Padded, seed: Seed | None = None) -> Padded:
        x = self.subsampling(_within_bounds(checked(x, "features", self.input_dim)))
        x = Padded(dropout(x.values, self.p.dropout, fold(seed, "input")), x.lengths)
        for number, block in enumerate(self.blocks):
            x = block(x, fold(seed, number))
        return x

    def _cost(self, frames: Any) -> Any:
        p, time = self.p, self.output_lengths(frames)
        subsampling = 8 * self.input_dim * (p.subsampling_channels or p.dim)
        block = (30 + 6 * p.feed_forward_ratio) * p.dim + 3 * p.num_heads * time
        return time * (subsampling + p.num_blocks * block)


def _within_bounds(x: Padded) -> Padded:
    time = tf.shape(x.values)[1]
    fits = tf.reduce_all((x.lengths >= 0) & (x.lengths <= time))
    complaint = ["the lengths", x.lengths, "must be between 0 and the padded length", time]
    with tf.control_dependencies([tf.debugging.Assert(fits, complaint)]):
        return Padded(x.values, tf.identity(x.lengths))


class _FeedForward(tf.Module):
    def __init__(self, dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.norm = LayerNorm(dim)
        self.hidden = Linear(dim, hidden_dim)
        self.output = Linear(hidden_dim, dim)

    def __call__(self, x: Padded) -> tf.Tensor:
        return 0.5 * self.output(swish(self.hidden(self.norm(x.values))))


class _Block(tf.Module):
    def __init__(self, p: Conformer.Params) -> None:
        super().__init__()
        self.p = p
        self.feed_forward_in = _FeedForward(p.dim, p.feed_forward_ratio * p.dim)
        self.attention = SelfAttention(p.dim, p.num_heads, p.attention_reach)
        self.convolution = ConvolutionModule(p.dim, p.kernel_size)
        self.feed_forward_out = _FeedForward(p.dim, p.feed_forward_ratio * p.dim)
        self.norm = LayerNorm(p.dim)

    def __call__(self, x: Padded, seed: Seed | None) -> Padded:
        def apply(values: tf.Tensor) -> tf.Tensor:
            return self._apply(Padded(values, x.lengths), seed)

        recompute = self.p.recompute and seed is not None
        return Padded((tf.recompute_grad(apply) if recompute else apply)(x.values), x.lengths)

    def _apply(self, x: Padded, seed: Seed | None) -> tf.Tensor:
        middle: list[tf.Module] = [self.attention, self.convolution]
        if self.p.convolution_first:
            middle.reverse()
        for number, module in enumerate([self.feed_forward_in, *middle, self.feed_forward_out]):
            x = Padded(x.values + dropout(module(x), self.p.dropout, fold(seed, number)), x.lengths)
        return self.norm(x.values)
