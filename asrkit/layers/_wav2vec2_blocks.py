"""The blocks of wav2vec 2.0, and of its Conformer (Wang et al. 2020), as their weights expect."""

import tensorflow as tf

from asrkit.core import Padded, Seed, fold, weight
from asrkit.layers._basic import Activation, FeedForward, LayerNorm, Linear, gelu, residual, swish
from asrkit.layers._convolution import ConvolutionModule, FixedBatchNorm
from asrkit.layers._wav2vec2_layout import Wav2Vec2Layout
from asrkit.ops import _fused
from asrkit.ops._plain_layers import AttentionSpan, rotary_speeds, rotate, split_heads

_ACTIVATIONS = {"gelu": gelu, "swish": swish}


class Positions(tf.Module):
    """A wide convolution in groups of channels, which takes the place of position embeddings."""

    def __init__(self, p: Wav2Vec2Layout.Params) -> None:
        super().__init__()
        self._groups, size = p.position_groups, p.dim // p.position_groups
        self.kernel = weight([p.kernel_size, size, p.dim], fan_in=p.kernel_size * size)
        self.bias = weight([p.dim])

    def __call__(self, x: Padded) -> tf.Tensor:
        width = self.kernel.shape[0]
        frames = tf.pad(x.zeroed(), [[0, 0], [width // 2, (width - 1) // 2], [0, 0]])
        # One group at a time, because TensorFlow's grouped convolution has no gradient on a CPU.
        parts = (tf.split(each, self._groups, -1) for each in (frames, self.kernel, self.bias))
        groups = [_fused.strided_convolution(x, k, b, 1) for x, k, b in zip(*parts, strict=True)]
        return gelu(tf.concat(groups, -1))


class _Attention(tf.Module):
    """Self-attention as wav2vec2's weights expect it. Its block decides where `norm` goes."""

    def __init__(self, p: Wav2Vec2Layout.Params) -> None:
        super().__init__()
        self._num_heads, self.speeds = p.num_heads, None
        if p.blocks == "conformer":  # A weight, since a checkpoint may have rounded them.
            self.speeds = tf.Variable(rotary_speeds(p.dim // p.num_heads), trainable=False)
        self.norm = LayerNorm(p.dim)
        self.query_key = Linear(p.dim, 2 * p.dim)
        self.value = Linear(p.dim, p.dim)
        self.output = Linear(p.dim, p.dim)

    def __call__(self, x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """Attends over [batch, time, dim]. The Conformer rotates frames before projecting them."""
        rotated = x
        if self.speeds is not None:
            heads = rotate(split_heads(x, 1, self._num_heads)[0], self.speeds)
            rotated = tf.reshape(tf.transpose(heads, [0, 2, 1, 3]), tf.shape(x))
        frames = Padded(tf.concat([self.query_key(rotated), self.value(x)], -1), lengths)
        return self.output(
            _fused.self_attention(frames, self._num_heads, 0, AttentionSpan(), rotary=False)
        )


class TransformerBlock(tf.Module):
    """Self-attention and a feed-forward module, with a norm before or after each."""

    def __init__(self, p: Wav2Vec2Layout.Params, rate: float) -> None:
        super().__init__()
        self._rate, self._norm_is_after = rate, p.blocks == "norm_after"
        self.attention = _Attention(p)
        self.feed_forward = FeedForward(p.dim, p.feed_forward_dim, _ACTIVATIONS[p.activation])

    def __call__(self, x: tf.Tensor, lengths: tf.Tensor, seed: Seed | None) -> tf.Tensor:
        modules: list[tuple[LayerNorm, Activation]] = [
            (self.attention.norm, lambda y: self.attention(y, lengths)),
            (self.feed_forward.norm, self.feed_forward.without_norm),
        ]
        for number, (norm, module) in enumerate(modules):
            y = module(x if self._norm_is_after else norm(x))
            x = residual(x, y, self._rate, fold(seed, number))
            x = norm(x) if self._norm_is_after else x
        return x


class ConformerBlock(tf.Module):
    """A Conformer block with wav2vec2's attention and a fixed batch norm."""

    def __init__(self, p: Wav2Vec2Layout.Params, rate: float) -> None:
        super().__init__()
        self._rate, activation = rate, _ACTIVATIONS[p.activation]
        self.feed_forward_in = FeedForward(p.dim, p.feed_forward_dim, activation)
        self.attention = _Attention(p)
        self.convolution = ConvolutionModule(p.dim, p.kernel_size, FixedBatchNorm, activation)
        self.feed_forward_out = FeedForward(p.dim, p.feed_forward_dim, activation)
        self.norm = LayerNorm(p.dim)

    def __call__(self, x: tf.Tensor, lengths: tf.Tensor, seed: Seed | None) -> tf.Tensor:
        rate = self._rate
        x = residual(x, self.feed_forward_in(x), rate, fold(seed, 0), 0.5)
        x = residual(x, self.attention(self.attention.norm(x), lengths), rate, fold(seed, 1))
        x = residual(x, self.convolution(Padded(x, lengths))[0], rate, fold(seed, 2))
        x = residual(x, self.feed_forward_out(x), rate, fold(seed, 3), 0.5)
        return self.norm(x)
