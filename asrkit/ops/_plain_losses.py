"""The losses in plain TensorFlow, for XLA. Each is a sum over the paths through a lattice."""

import tensorflow as tf

from asrkit.core._padded import Padded
from asrkit.ops._lattice import IMPOSSIBLE, log_sum_over_paths, shifted, skewed

_BLANK = 0


def ctc_loss(logits: Padded, labels: Padded) -> tf.Tensor:
    """Returns the CTC loss, [batch], from logits [batch, time, classes].

    Each frame is one move through the states blank, label 0, blank, label 1, ..., blank.
    """
    values, ids = logits.zeroed(), labels.zeroed()
    pairs = tf.stack([tf.zeros_like(ids), ids], 2)
    classes = tf.pad(tf.reshape(pairs, [tf.shape(ids)[0], 2 * tf.shape(ids)[1]]), [[0, 0], [0, 1]])
    emit = tf.gather(values, classes, axis=2, batch_dims=1)  # [B, T, S]
    emit -= tf.reduce_logsumexp(values, 2, keepdims=True)
    may_skip = tf.not_equal(classes, shifted(classes, -2, _BLANK))
    skip = tf.where(tf.expand_dims(may_skip, 1), shifted(emit, -2), IMPOSSIBLE)
    states, last = tf.range(tf.shape(classes)[1]), 2 * tf.expand_dims(labels.lengths, 1)
    is_final = tf.equal(states, last) | tf.equal(states, last - 1)
    return -log_sum_over_paths([emit, shifted(emit, -1), skip], logits.lengths, is_final)


def transducer_loss(logits: Padded, labels: Padded) -> tf.Tensor:
    """Returns the transducer loss, [batch], from logits [batch, time, labels + 1, classes]."""
    return transducer_lattice(_moves(logits, labels), labels.lengths)


def _moves(logits: Padded, labels: Padded) -> Padded:
    """Returns the log probabilities of the blank and of the next label, [B, T, U + 1, 2]."""
    _, _, nodes, classes = tf.unstack(tf.shape(logits.values))
    values = tf.where(tf.expand_dims(_valid_nodes(logits, labels.lengths), 3), logits.values, 0.0)
    normalizers = tf.reduce_logsumexp(values, 3)

    def log_probs(ids: tf.Tensor) -> tf.Tensor:
        # A select and a sum fuse with their neighbours, where a gather's gradient would not.
        chosen = tf.reduce_sum(tf.where(tf.equal(ids, tf.range(classes)), values, 0.0), 3)
        return chosen - normalizers

    ids = tf.reshape(tf.pad(labels.zeroed(), [[0, 0], [0, 1]]), [-1, 1, nodes, 1])
    moves = tf.stack([log_probs(tf.constant(_BLANK)), log_probs(ids)], 3)
    return Padded(moves, logits.lengths)


def transducer_lattice(moves: Padded, label_lengths: tf.Tensor) -> tf.Tensor:
    """Returns the loss, [batch], from the log probabilities of the blank and the next label.

    `moves` is [batch, time, labels + 1, 2]. A move goes from one diagonal t + u of the lattice to
    the next, and the state is u.
    """
    valid = _valid_nodes(moves, label_lengths)
    weights = [_by_diagonal(tf.where(valid, x, IMPOSSIBLE)) for x in tf.unstack(moves.values, 2, 3)]
    is_final = tf.equal(tf.range(tf.shape(valid)[2]), tf.expand_dims(label_lengths, 1))
    return -log_sum_over_paths(weights, moves.lengths + label_lengths, is_final)


def _valid_nodes(lattice: Padded, label_lengths: tf.Tensor) -> tf.Tensor:
    """Returns which nodes of the lattice are not padding, [B, T, U + 1]."""
    alphas = tf.range(tf.shape(lattice.values)[2]) <= tf.expand_dims(label_lengths, 1)
    return tf.expand_dims(lattice.mask(), 2) & tf.expand_dims(alphas, 1)


def _by_diagonal(x: tf.Tensor) -> tf.Tensor:
    """Turns [B, T, N] into [B, T + N - 1, N], a row for each diagonal: column u moves down u."""
    return tf.transpose(skewed(tf.transpose(x, [0, 2, 1])), [0, 2, 1])
