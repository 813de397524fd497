"""The layers' arithmetic in plain TensorFlow, for XLA, other devices and other float types.

These define what the kernels in `fused/` compute.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.core._padded import Padded


class AttentionSpan(NamedTuple):
    """Which keys a query sees.

    The valid ones within `reach`, as far as the end of its own chunk, and as far as `history`
    frames before the start of it. None is no bound.
    """

    reach: int | None = None
    chunk: tf.Tensor | int | None = None
    history: int | None = None


class Window(NamedTuple):
    """A 3x3 convolution's stride over both axes, and its frames of zeros."""

    stride: int
    before: int
    after: int

    def padding(self) -> list[list[int]]:
        # "SAME" would shift the frames, depending on whether the padded length is even.
        return [[0, 0], [self.before, self.after], [1, 1], [0, 0]]


def linear(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    # One large product: a broadcast one has a far slower gradient.
    input_dim, output_dim = kernel.shape
    kernel, bias = tf.cast(kernel, x.dtype), tf.cast(bias, x.dtype)
    y = tf.nn.bias_add(tf.matmul(tf.reshape(x, [-1, input_dim]), kernel), bias)
    return tf.reshape(y, tf.concat([tf.shape(x)[:-1], [output_dim]], 0))


def layer_norm(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    wide = tf.cast(x, tf.float32)
    centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + 1e-5) * scale + bias, x.dtype)


def swish(x: tf.Tensor) -> tf.Tensor:
    return x * tf.sigmoid(x)


def gelu(x: tf.Tensor) -> tf.Tensor:
    return 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5))


def dropout(x: tf.Tensor, seed: tf.Tensor, least: int, scale: float) -> tf.Tensor:
    """Keeps and scales the values for which a hash of the place and the seed is `least` or more."""
    low, high = (tf.cast(tf.bitwise.right_shift(seed, bits), tf.uint32) for bits in (0, 32))
    first, key = tf.unstack(_hash(_hash(low) + high), 2)
    places = tf.cast(tf.reshape(tf.range(tf.size(x)), tf.shape(x)), tf.uint32)
    kept = _hash(tf.bitwise.bitwise_xor(_hash(first + places), key)) >= tf.constant(
        least, tf.uint32
    )
    return x * (tf.cast(kept, x.dtype) * scale)


def add_dropped(
    x: tf.Tensor, seed: tf.Tensor, onto: tf.Tensor, least: int, scale: float
) -> tf.Tensor:
    return onto + dropout(x, seed, least, scale)


def _hash(x: tf.Tensor) -> tf.Tensor:
    """Of uint32. The factors are from Chris Wellons's hash prospector."""
    for bits, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, bits)) * factor
    return x


def gated_convolution(x: Padded, kernel: tf.Tensor, before: int) -> tf.Tensor:
    """Gates [B, T, 2 dim] by its second half. Then each frame mixes a window from `before` it."""
    value, gate = tf.split(x.values, 2, -1)
    frames = Padded(value * tf.sigmoid(gate), x.lengths).zeroed()
    frames = tf.pad(frames, [[0, 0], [before, kernel.shape[1] - 1 - before], [0, 0]])
    kernel = tf.cast(kernel, frames.dtype)
    y = tf.nn.depthwise_conv2d(tf.expand_dims(frames, 1), kernel, [1, 1, 1, 1], "VALID")
    return tf.squeeze(y, 1)


def convolution(x: Padded, kernel: tf.Tensor, bias: tf.Tensor, window: Window) -> tf.Tensor:
    """3x3 on [B, T, F, channels], and a ReLU."""
    kernel, bias = tf.cast(kernel, x.values.dtype), tf.cast(bias, x.values.dtype)
    y = tf.nn.conv2d(x.zeroed(), kernel, window.stride, window.padding())
    return tf.nn.relu(tf.nn.bias_add(y, bias))


def strided_convolution(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, stride: int) -> tf.Tensor:
    """Over time, by a kernel of [width, in, out], with no padding."""
    x = tf.reshape(x, [*tf.unstack(tf.shape(x)[:2]), kernel.shape[1]])  # TFLite must see this size.
    y = tf.nn.conv1d(x, tf.cast(kernel, x.dtype), stride, "VALID")
    return tf.nn.bias_add(y, tf.cast(bias, x.dtype))


def hidden(constant: tf.Tensor, any_input: tf.Tensor) -> tf.Tensor:
    """The same values, which a converter no longer takes for a constant, and so does not round."""
    return tf.cast(tf.size(any_input) < 0, tf.float32) + constant


def self_attention(
    x: Padded, num_heads: int, past: tf.Tensor | int, sight: AttentionSpan, rotary: bool = True
) -> tf.Tensor:
    """`x` is [B, past + T, 3 dim]: queries, keys and values. Gives [B, T, dim]."""
    query, key, value = split_heads(x.zeroed(), 3, num_heads)
    if rotary:  # Positions count from the oldest key, so that they stay small in an endless stream.
        query, key = rotate(query), rotate(key)
    mixed, _ = attend(query[:, :, past:], key, value, attention_bias(x, past, sight))
    return Padded(mixed, x.lengths - past).zeroed()


def split_heads(x: tf.Tensor, parts: int, num_heads: int) -> list[tf.Tensor]:
    """[B, T, parts * dim] to that many of [B, H, T, dim / H]."""
    batch, time, _ = tf.unstack(tf.shape(x))
    x = tf.reshape(x, [batch, time, parts, num_heads, x.shape[-1] // (parts * num_heads)])
    return tf.unstack(tf.transpose(x, [2, 0, 3, 1, 4]))


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mixed values [B, T, dim], and each head's shares [B, H, T, keys]."""
    _, num_heads, _, head_dim = query.shape
    scores = tf.matmul(query * head_dim**-0.5, key, transpose_b=True)
    shares = tf.nn.softmax(tf.cast(scores, tf.float32) + bias)
    mixed = tf.transpose(tf.matmul(tf.cast(shares, value.dtype), value), [0, 2, 1, 3])
    batch, time, _, _ = tf.unstack(tf.shape(mixed))
    return tf.reshape(mixed, [batch, time, num_heads * head_dim]), shares


def attention_bias(keys: Padded, past: tf.Tensor | int, sight: AttentionSpan) -> tf.Tensor:
    """Is added to the scores, to hide some keys. The first `past` keys have no query."""
    time = tf.shape(keys.values)[1] - past
    places, queries = tf.range(-past, time), tf.expand_dims(tf.range(time), 1)
    visible = places < tf.reshape(keys.lengths - past, [-1, 1, 1, 1])
    if sight.reach is not None:
        visible &= tf.abs(places - queries) <= sight.reach
    if sight.chunk is not None:
        starts = queries // sight.chunk * sight.chunk
        visible &= places - starts < sight.chunk
        if sight.history is not None:
            visible &= starts - places <= sight.history
    return tf.where(visible, 0.0, -1e9)


def rotary_speeds(dim: int) -> tf.Tensor:
    """[dim / 2], in radians for each frame."""
    return tf.constant(10000.0 ** -(np.arange(dim // 2) / (dim // 2)), tf.float32)


def angles(first: tf.Tensor | int, time: tf.Tensor, speeds: tf.Tensor) -> tf.Tensor:
    """[time, speeds], as time goes on from `first`."""
    return tf.expand_dims(tf.cast(first + tf.range(time), tf.float32), 1) * speeds


def rotate(x: tf.Tensor, speeds: tf.Tensor | None = None) -> tf.Tensor:
    """Turns each pair (i, i + D / 2) of [..., T, D] by an angle in proportion to its time."""
    turns = angles(0, tf.shape(x)[-2], rotary_speeds(x.shape[-1]) if speeds is None else speeds)
    cos, sin = tf.cast(tf.cos(turns), x.dtype), tf.cast(tf.sin(turns), x.dtype)
    first, second = tf.split(x, 2, -1)
    return tf.concat([first * cos - second * sin, second * cos + first * sin], -1)
