"""A step of Whisper's decoder for exports, in plain ops, with a row of tokens for each window."""

from collections.abc import Sequence

import tensorflow as tf

from asrkit._searching.whisper.cache import StepOutput
from asrkit.layers import CrossAttention
from asrkit.ops._plain_layers import attend, split_heads
from asrkit.tasks.asr._whisper.head import WhisperHead, step_logits


def grouped_step(
    head: WhisperHead,
    tokens: tf.Tensor,
    positions: tf.Tensor,
    visible: tf.Tensor,
    encoded: tf.Tensor,
    wanted: tf.Tensor,
    past: Sequence[tf.Tensor],
) -> StepOutput:
    """Computes what `head.step` does, with [windows, count] in place of its flat list of tokens.

    Each block's `past` has earlier keys and values, [windows, size, 2 * dim]. `visible`, [windows,
    count, count + size], says which of its row's tokens and of that past each token attends to.
    """
    dim, heads = head.p.dim, head.p.num_heads
    x = tf.gather(head.embedding, tokens) + tf.gather(head.positions, positions)
    bias, keys_values, queries = tf.expand_dims(tf.where(visible, 0.0, -1e9), 1), [], []
    for block, earlier in zip(head.blocks, past, strict=True):
        own, source = block.attention, block.source_attention
        query, new = tf.split(own.project(x), [dim, 2 * dim], 2)
        key, value = split_heads(tf.concat([new, earlier], 1), 2, heads)
        x += own.output(attend(split_heads(query, 1, heads)[0], key, value, bias)[0])
        query = source.query(source.norm(x))
        x += source.output(_source_attention(source, query, encoded))
        x += block.feed_forward(x)
        keys_values.append(new)
        queries.append(query)
    x = tf.gather(tf.reshape(head.norm(x), [-1, dim]), wanted)
    return StepOutput(step_logits(head, x), tf.stack(keys_values), tf.stack(queries))


def _source_attention(source: CrossAttention, query: tf.Tensor, encoded: tf.Tensor) -> tf.Tensor:
    """Does what the op `source_attention` does for [windows, count, dim], and adds the bias."""
    heads, dim, windows = source.num_heads, query.shape[2], tf.shape(query)[0]
    source_dim, size = encoded.shape[2], dim // heads
    key, value = (
        tf.reshape(each, [source_dim, heads, size])
        for each in tf.split(source.key_value.kernel, 2, 1)
    )
    by_head = tf.transpose(tf.reshape(query * size**-0.5, [-1, heads, size]), [1, 0, 2])
    folded = tf.transpose(by_head @ tf.transpose(key, [1, 2, 0]), [1, 0, 2])
    folded = tf.reshape(folded, [windows, -1, source_dim])
    # With the frames on the left, a runtime need not transpose them in every step.
    scores = tf.transpose(tf.matmul(encoded, folded, transpose_b=True), [0, 2, 1])
    mixed = tf.reshape(tf.nn.softmax(scores) @ encoded, [-1, heads, source_dim])
    values = tf.transpose(mixed, [1, 0, 2]) @ tf.transpose(value, [1, 0, 2])
    values = tf.reshape(tf.transpose(values, [1, 0, 2]), [windows, -1, dim])
    return values + source.key_value.bias[dim:]
