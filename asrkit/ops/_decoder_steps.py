"""The arithmetic of a Transformer decoder's step: `fused/decoder_step.cc`, or else its plain form.

A step reads a flat list of tokens, from any rows. These ops are for searches, and have no gradient.
"""

import tensorflow as tf

from asrkit.ops._library import is_native, kernels, threads


def cached_attention(
    projected: tf.Tensor, cache: tf.Tensor, slots: tf.Tensor, counts: tf.Tensor, num_heads: int
) -> tf.Tensor:
    """Returns self-attention, [tokens, dim], for queries, keys and values, [tokens, 3 * dim].

    `cache` has earlier keys and values, [size, 2 * dim]. A token attends to the first `counts` of
    its `slots`, [tokens, longest], in which `size + n` stands for token n of `projected`.
    """
    dim = projected.shape[1] // 3
    if is_native(projected):
        y = kernels().asrkit_cached_attention(
            projected, cache, slots, counts, heads=num_heads, threads=threads()
        )
        return tf.ensure_shape(y, [None, dim])
    size = dim // num_heads
    query = tf.reshape(projected[:, :dim], [-1, num_heads, size]) * size**-0.5
    seen = tf.reshape(tf.concat([cache, projected[:, dim:]], 0), [-1, 2, num_heads, size])
    key, value = tf.unstack(tf.gather(seen, slots), axis=2)
    visible = tf.expand_dims(tf.sequence_mask(counts, tf.shape(slots)[1]), 1)
    weights = tf.nn.softmax(tf.where(visible, tf.einsum("nhd,nlhd->nhl", query, key), -1e9))
    return tf.reshape(tf.einsum("nhl,nlhd->nhd", weights, value), [-1, dim])


def source_attention(
    query: tf.Tensor, kernel: tf.Tensor, sources: tf.Tensor, rows: tf.Tensor, num_heads: int
) -> tf.Tensor:
    """Returns cross-attention without the values' bias, [tokens, dim], and makes no keys or values.

    Each query, [tokens, dim], attends to its row of `sources`, [batch, frames, source_dim].
    `kernel`, [source_dim, 2 * dim], would give the keys and values. Instead its first half is
    applied to the query, and its second to the weighted sum of frames.
    """
    dim = kernel.shape[1] // 2
    if is_native(query):
        y = kernels().asrkit_source_attention(
            query, kernel, sources, rows, heads=num_heads, threads=threads()
        )
        return tf.ensure_shape(y, [None, dim])
    size, frames = dim // num_heads, tf.gather(sources, rows)
    key, value = tf.unstack(tf.reshape(kernel, [-1, 2, num_heads, size]), axis=1)
    folded = tf.einsum("nhd,shd->nhs", tf.reshape(query, [-1, num_heads, size]) * size**-0.5, key)
    weights = tf.nn.softmax(tf.matmul(folded, frames, transpose_b=True))
    return tf.reshape(tf.einsum("nhs,shd->nhd", tf.matmul(weights, frames), value), [-1, dim])


def row_products(x: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
    """Returns the product of each row of [tokens, dim] with each row of [count, dim]."""
    if is_native(x, "AsrkitRowProducts"):
        return kernels().asrkit_row_products(x, table, threads=threads())
    return tf.matmul(x, table, transpose_b=True)
