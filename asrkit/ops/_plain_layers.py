"""The layers' arithmetic in plain TensorFlow, for XLA, other devices and other float types.

These define what the kernels in `fused/` compute.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.core._padded import Padded
from asrkit.ops._library import under_xla


class AttentionSpan(NamedTuple):
    """The keys that a query sees in self-attention, in frames. None is no bound.

    They are the valid ones within `reach` on either side, up to the end of the query's own
    `chunk`, and back to `history` frames before the start of that chunk.
    """

    reach: int | None = None
    chunk: tf.Tensor | int | None = None
    history: int | None = None


class Window(NamedTuple):
    """A 3x3 convolution's stride over both axes, and its frames of zero padding in time."""

    stride: int
    before: int
    after: int

    def padding(self) -> list[list[int]]:
        """Returns the paddings of [B, T, F, channels], as `tf.pad` takes them."""
        # "SAME" would shift the frames, depending on whether the padded length is even.
        return [[0, 0], [self.before, self.after], [1, 1], [0, 0]]


def linear(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Returns x @ kernel + bias over the last axis, in the type of `x`."""
    # One large product: a broadcast one has a far slower gradient.
    input_dim, output_dim = kernel.shape
    kernel, bias = tf.cast(kernel, x.dtype), tf.cast(bias, x.dtype)
    y = tf.nn.bias_add(tf.matmul(tf.reshape(x, [-1, input_dim]), kernel), bias)
    return tf.reshape(y, tf.concat([tf.shape(x)[:-1], [output_dim]], 0))


def layer_norm(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """Normalises the last axis in float32, and returns the type of `x`."""
    wide = tf.cast(x, tf.float32)
    centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + 1e-5) * scale + bias, x.dtype)


def swish(x: tf.Tensor) -> tf.Tensor:
    return x * tf.sigmoid(x)


def gelu(x: tf.Tensor) -> tf.Tensor:
    return 0.5 * x * (1 + tf.math.erf(x * 0.5**0.5))


def dropout(x: tf.Tensor, seed: tf.Tensor, least: int, scale: float) -> tf.Tensor:
    """Scales each value whose hash of index and seed is at least `least`, and zeroes the rest."""
    low, high = (tf.cast(tf.bitwise.right_shift(seed, bits), tf.uint32) for bits in (0, 32))
    first, key = tf.unstack(_hash(_hash(low) + high), 2)
    mixed = _hash(tf.bitwise.bitwise_xor(_hash(_numbered(x, first)), key))
    kept = mixed >= tf.constant(least, tf.uint32)
    return x * (tf.cast(kept, x.dtype) * scale)


def add_dropped(
    x: tf.Tensor, seed: tf.Tensor, onto: tf.Tensor, least: int, scale: float
) -> tf.Tensor:
    """Returns onto + dropout(x)."""
    return onto + dropout(x, seed, least, scale)


def _numbered(x: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
    """Returns uint32 in the shape of `x` that count up from `first`.

    It adds an axis at a time, since TensorFlow would put one whole range into the program's text.
    """
    shape = tf.concat([[1, 1], tf.shape(x)], 0)
    sizes, numbers = tf.stack([tf.reduce_prod(shape[:-2]), shape[-2], shape[-1]]), first
    for axis in range(3):
        offsets = tf.range(sizes[axis]) * tf.reduce_prod(sizes[axis + 1 :])
        numbers = tf.expand_dims(numbers, -1) + tf.cast(offsets, tf.uint32)
    return tf.reshape(numbers, tf.shape(x))


def _hash(x: tf.Tensor) -> tf.Tensor:
    """Mixes the bits of each uint32. The factors are from Chris Wellons's hash prospector."""
    for bits, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, bits)) * factor
    return x


def gated_convolution(x: Padded, kernel: tf.Tensor, before: int) -> tf.Tensor:
    """Applies a gated linear unit to [B, T, 2 dim], and then `depthwise_convolution`."""
    value, gate = tf.split(x.values, 2, -1)
    return depthwise_convolution(Padded(value * tf.sigmoid(gate), x.lengths), kernel, before)


def depthwise_convolution(x: Padded, kernel: tf.Tensor, before: int) -> tf.Tensor:
    """Convolves each channel of [B, T, dim] over time, by a kernel of [1, width, dim, 1].

    A frame's window starts `before` frames before it, and reads the padding as zeros.
    """
    frames = tf.pad(x.zeroed(), [[0, 0], [before, kernel.shape[1] - 1 - before], [0, 0]])
    if frames.dtype == tf.bfloat16 and not under_xla():
        # With AVX512-BF16, oneDNN never finishes generating its code for a wide kernel.
        frames = tf.cast(frames, tf.float32)
    kernel = tf.cast(kernel, frames.dtype)
    y = tf.nn.depthwise_conv2d(tf.expand_dims(frames, 1), kernel, [1, 1, 1, 1], "VALID")
    return tf.cast(tf.squeeze(y, 1), x.values.dtype)


def convolution(x: Padded, kernel: tf.Tensor, bias: tf.Tensor, window: Window) -> tf.Tensor:
    """Applies a 3x3 convolution and a ReLU to [B, T, F, channels]."""
    kernel, bias = tf.cast(kernel, x.values.dtype), tf.cast(bias, x.values.dtype)
    y = tf.nn.conv2d(x.zeroed(), kernel, window.stride, window.padding())
    return tf.nn.relu(tf.nn.bias_add(y, bias))


def strided_convolution(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, stride: int) -> tf.Tensor:
    """Convolves [B, T, in] over time by a kernel of [width, in, out], with no padding."""
    x = tf.reshape(x, [*tf.unstack(tf.shape(x)[:2]), kernel.shape[1]])  # TFLite must see this size.
    y = tf.nn.conv1d(x, tf.cast(kernel, x.dtype), stride, "VALID")
    return tf.nn.bias_add(y, tf.cast(bias, x.dtype))


def exact_convolution(x: tf.Tensor, kernel: Any, stride: int) -> tf.Tensor:
    """Convolves as `strided_convolution` does, and under XLA asks for all of float32's digits.

    By default a GPU keeps 10 bits of each factor and a TPU 7, which would drown a weak frequency.
    """
    if not under_xla():
        return tf.nn.conv1d(x, kernel, stride, "VALID")
    from tensorflow.compiler.tf2xla.python import xla
    from tensorflow.compiler.xla import xla_data_pb2

    axes = xla_data_pb2.ConvolutionDimensionNumbers(
        input_spatial_dimensions=[1],
        input_feature_dimension=2,
        kernel_spatial_dimensions=[0],
        kernel_input_feature_dimension=1,
        kernel_output_feature_dimension=2,
        output_spatial_dimensions=[1],
        output_feature_dimension=2,
    )
    precision = xla_data_pb2.PrecisionConfig(operand_precision=["HIGHEST"] * 2)
    y = xla.conv(x, kernel, [stride], [[0, 0]], [1], [1], axes, 1, precision, tf.float32)
    y.set_shape([x.shape[0], None, kernel.shape[2]])
    return y


def hidden(constant: tf.Tensor, any_input: tf.Tensor) -> tf.Tensor:
    """Returns `constant` as if it depended on an input, so that no converter quantises it."""
    return tf.cast(tf.size(any_input) < 0, tf.float32) + constant


def self_attention(
    x: Padded,
    num_heads: int,
    past: tf.Tensor | int,
    span: AttentionSpan,
    rotary: bool = True,
    past_lengths: tf.Tensor | None = None,
) -> tf.Tensor:
    """Returns multi-head attention, [B, T, dim], over queries, keys and values side by side.

    `x` is [B, past + T, 3 dim], and its first `past` frames are only attended to. Of those, each
    row has only its last `past_lengths`, [B], if that is given.
    """
    query, key, value = split_heads(x.zeroed(), 3, num_heads)
    if rotary:  # Positions count from the oldest key, so that they stay small in an endless stream.
        query, key = rotate(query), rotate(key)
    bias = attention_bias(x, past, span, past_lengths)
    mixed, _ = attend(query[:, :, past:], key, value, bias)
    return Padded(mixed, x.lengths - past).zeroed()


def split_heads(x: tf.Tensor, parts: int, num_heads: int) -> list[tf.Tensor]:
    """Splits [B, T, parts * dim] into `parts` tensors of [B, H, T, dim / H]."""
    batch, time, _ = tf.unstack(tf.shape(x))
    x = tf.reshape(x, [batch, time, parts, num_heads, x.shape[-1] // (parts * num_heads)])
    return tf.unstack(tf.transpose(x, [2, 0, 3, 1, 4]))


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, bias: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns scaled dot-product attention, [B, T, dim], and its weights, [B, H, T, keys]."""
    _, num_heads, _, head_dim = query.shape
    scores = tf.matmul(query * head_dim**-0.5, key, transpose_b=True)
    weights = tf.nn.softmax(tf.cast(scores, tf.float32) + bias)
    mixed = tf.transpose(tf.matmul(tf.cast(weights, value.dtype), value), [0, 2, 1, 3])
    batch, time, _, _ = tf.unstack(tf.shape(mixed))
    return tf.reshape(mixed, [batch, time, num_heads * head_dim]), weights


def attention_bias(
    keys: Padded, past: tf.Tensor | int, span: AttentionSpan, past_lengths: tf.Tensor | None = None
) -> tf.Tensor:
    """Returns what masks the scores when added to them: 0 or -1e9, [B, 1, 1 or T, past + T]."""
    time = tf.shape(keys.values)[1] - past
    positions, queries = tf.range(-past, time), tf.expand_dims(tf.range(time), 1)
    visible = positions < tf.reshape(keys.lengths - past, [-1, 1, 1, 1])
    if past_lengths is not None:
        visible &= positions >= -tf.reshape(past_lengths, [-1, 1, 1, 1])
    if span.reach is not None:
        visible &= tf.abs(positions - queries) <= span.reach
    if span.chunk is not None:
        starts = queries // span.chunk * span.chunk
        visible &= positions - starts < span.chunk
        if span.history is not None:
            visible &= starts - positions <= span.history
    return tf.where(visible, 0.0, -1e9)


def rotary_speeds(dim: int) -> tf.Tensor:
    """Returns the frequencies of rotary positions, [dim / 2], in radians for each frame."""
    return tf.constant(10000.0 ** -(np.arange(dim // 2) / (dim // 2)), tf.float32)


def angles(first: tf.Tensor | int, time: tf.Tensor, speeds: tf.Tensor) -> tf.Tensor:
    """Returns position times frequency, [time, speeds], for positions from `first`."""
    return tf.expand_dims(tf.cast(first + tf.range(time), tf.float32), 1) * speeds


def rotate(x: tf.Tensor, speeds: tf.Tensor | None = None) -> tf.Tensor:
    """Applies rotary positions to [..., T, D]: turns each pair (i, i + D / 2) by its angle."""
    turns = angles(0, tf.shape(x)[-2], rotary_speeds(x.shape[-1]) if speeds is None else speeds)
    cos, sin = tf.cast(tf.cos(turns), x.dtype), tf.cast(tf.sin(turns), x.dtype)
    first, second = tf.split(x, 2, -1)
    return tf.concat([first * cos - second * sin, second * cos + first * sin], -1)
