"""A batch without its padding, and the arithmetic that needs to know where its rows end."""

from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.core._padded import Padded
from asrkit.ops import _fused
from asrkit.ops import _plain_layers as plain
from asrkit.ops._library import is_native, kernels, threads


class Packing(NamedTuple):
    """Lays the rows of a batch end to end, as [1, frames, dim], so that padding costs nothing.

    That needs the kernels of `fused/`. Where they cannot run, as under XLA with its static shapes,
    a packed tensor is just the padded one, [batch, time, dim], whose padding may hold anything.
    """

    lengths: tf.Tensor
    time: tf.Tensor  # The padded length.
    places: tf.Tensor | None  # Each packed frame's row and time, [frames, 2], if they are packed.

    @classmethod
    def of(cls, x: Padded) -> "Packing":
        """Returns the packing of a batch, [batch, time, dim]."""
        places = tf.cast(tf.where(x.mask()), tf.int32) if is_native(x.values) else None
        return cls(x.lengths, tf.shape(x.values)[1], places)

    def pack(self, padded: tf.Tensor) -> tf.Tensor:
        """Returns the valid frames of [batch, time, dim]."""
        if self.places is None:
            return Padded(padded, self.lengths).zeroed()
        return tf.expand_dims(tf.gather_nd(padded, self.places), 0)

    def unpack(self, packed: tf.Tensor) -> Padded:
        """Returns packed frames as [batch, time, dim] again."""
        if self.places is None:
            return Padded(packed, self.lengths)
        shape = [tf.size(self.lengths), self.time, packed.shape[2]]
        return Padded(tf.scatter_nd(self.places, tf.squeeze(packed, 0), shape), self.lengths)

    def convolution(self, *tensors: tf.Tensor) -> tf.Tensor:
        """Returns what `unfused_convolution` does. Its gradient computes that again."""
        if self.places is None:
            return self.unfused_convolution(*tensors)
        return kernels().asrkit_packed_convolution(self.lengths, *tensors, threads=threads())

    def unfused_convolution(
        self, x: tf.Tensor, kernel: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor
    ) -> tf.Tensor:
        """Applies a gated linear unit, a centred depthwise convolution, scale, bias and swish."""
        y = self.pack(_fused.gated_convolution(self.unpack(x), kernel, kernel.shape[1] // 2))
        return _fused.swish(y * tf.cast(scale, y.dtype) + tf.cast(bias, y.dtype))

    def relative_attention(self, *tensors: tf.Tensor) -> tf.Tensor:
        """Returns what `plain_relative_attention` does, for packed queries, keys and values."""
        if self.places is None:
            return plain_relative_attention(self.lengths, *tensors)
        return kernels().asrkit_relative_attention(self.lengths, *tensors, threads=threads())


def plain_relative_attention(
    lengths: tf.Tensor,
    query: tf.Tensor,
    key: tf.Tensor,
    value: tf.Tensor,
    even: tf.Tensor,
    odd: tf.Tensor,
    content_bias: tf.Tensor,
    position_bias: tf.Tensor,
) -> tf.Tensor:
    """Returns Transformer-XL's attention (Dai et al. 2019) over [B, T, dim], in both directions.

    A head scores (query + content_bias) . key + (query + position_bias) . position, where the
    biases are [H, dim / H]. For a key d frames before its query, the position is even[d] + odd[d],
    and for one d frames after it, even[d] - odd[d]. Both are [1, T, dim].
    """
    num_heads, head_dim = content_bias.shape
    bias = plain.attention_bias(Padded(key, lengths), 0, plain.AttentionSpan())
    positions = tf.concat([tf.reverse(even + odd, [1]), (even - odd)[:, 1:]], 1)
    query, key, value = (Padded(each, lengths).zeroed() for each in (query, key, value))
    (query,), (key,), (value,), (positions,) = (
        plain.split_heads(each, 1, num_heads) for each in (query, key, value, positions)
    )
    content_bias, position_bias = (
        tf.expand_dims(tf.cast(each, query.dtype), 1) for each in (content_bias, position_bias)
    )
    by_distance = tf.matmul((query + position_bias) * head_dim**-0.5, positions, transpose_b=True)
    bias += tf.cast(_by_key(by_distance, num_heads), tf.float32)
    return plain.attend(query + content_bias, key, value, bias)[0]


def _by_key(scores: tf.Tensor, num_heads: int) -> tf.Tensor:
    """Maps [B, H, T, 2 T - 1] to [B, H, T, T], where query i takes its scores from T - 1 - i on."""
    batch, _, time, _ = tf.unstack(tf.shape(scores))
    # Rows of 2 T, read as rows of 2 T - 1, each start one place earlier than the one before.
    flat = tf.reshape(tf.pad(scores, [[0, 0], [0, 0], [0, 0], [1, 0]]), [batch, num_heads, -1])
    return tf.reshape(flat[:, :, time:], [batch, num_heads, time, 2 * time - 1])[:, :, :, :time]


@tf.RegisterGradient("AsrkitRelativeAttention")
def _relative_attention_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    gradient = kernels().asrkit_relative_attention_gradient
    return None, *gradient(*op.inputs, upstream, threads=op.get_attr("threads"))


@tf.RegisterGradient("AsrkitPackedConvolution")
def _convolution_gradient(op: tf.Operation, upstream: tf.Tensor) -> Any:
    lengths, *tensors = op.inputs
    mask = tf.sequence_mask(lengths, time := tf.maximum(tf.reduce_max(lengths), 1))
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        y = Packing(lengths, time, tf.cast(tf.where(mask), tf.int32)).unfused_convolution(*tensors)
    return None, *tape.gradient(y, tensors, upstream)
