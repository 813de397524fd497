"""The token-and-duration transducer's loss in plain TensorFlow, for XLA and GPUs.

It goes through the lattice of losses/tdt_lattice.h by its diagonals t + u. A step may skip some, so
a state, [B, W, N], holds what has arrived so far at each node u of the next W diagonals.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from asrkit.core._padded import Padded
from asrkit.ops._lattice import IMPOSSIBLE, shifted
from asrkit.ops._loops import counted_scan
from asrkit.ops._plain_losses import (
    _by_diagonal,
    _moves,
    _valid_nodes,
    transducer_lattice,
)


def tdt_loss(logits: Padded, labels: Padded, durations: Sequence[int], sigma: float) -> tf.Tensor:
    """Returns the loss, [batch], from logits [batch, time, labels + 1, tokens + durations]."""
    values, lengths = logits
    vocab_size = tf.shape(values)[3] - len(durations)
    moves = _moves(Padded(values[:, :, :, :vocab_size], lengths), labels).values - sigma
    if not durations:
        return transducer_lattice(Padded(moves, lengths), labels.lengths)
    valid = _valid_nodes(logits, labels.lengths)
    by_choice = tf.where(tf.expand_dims(valid, 3), values[:, :, :, vocab_size:], 0.0)
    by_choice = tf.unstack(tf.nn.log_softmax(by_choice), len(durations), 3)
    by_duration = dict(zip(durations, by_choice, strict=True))
    frames_left = tf.reshape(lengths, [-1, 1, 1]) - tf.expand_dims(tf.range(tf.shape(valid)[1]), 1)

    def weights(emits: int) -> tf.Tensor:
        """Returns those of the blanks (0) or labels (1) that go on by 1 to W diagonals."""
        by_reach = []
        for reach in range(1, max(durations) + 2):
            weight = moves[:, :, :, emits] + by_duration.get(reach - emits, IMPOSSIBLE)
            by_reach.append(
                _by_diagonal(tf.where(valid & (reach <= frames_left), weight, IMPOSSIBLE))
            )
        # Two more diagonals, for the end and for a batch without frames. [B, T + N + 1, W, N]
        padded = tf.pad(
            tf.stack(by_reach, 2), [[0, 0], [0, 2], [0, 0], [0, 0]], "CONSTANT", IMPOSSIBLE
        )
        return tf.transpose(tf.maximum(padded, IMPOSSIBLE), [1, 0, 2, 3])

    return -_log_sum_over_paths(weights(0), weights(1), lengths + labels.lengths, labels.lengths)


def _log_sum_over_paths(
    blanks: tf.Tensor, labels: tf.Tensor, last_diagonal: tf.Tensor, last_node: tf.Tensor
) -> tf.Tensor:
    """Returns the log of the total weight of the paths to each row's last node, [batch].

    `blanks` and `labels` are the log weights of the steps out of each diagonal, [count, B, W, N].
    """
    count, nodes = tf.shape(blanks)[0], tf.shape(blanks)[3]
    is_next = tf.expand_dims(tf.range(blanks.shape[2]) < 1, 1)
    first = tf.zeros_like(blanks[0]) + tf.where(is_next & (tf.range(nodes) < 1), 0.0, IMPOSSIBLE)
    diagonals_left = last_diagonal - tf.expand_dims(tf.range(count), 1)  # [count, B]
    is_last = tf.equal(tf.reshape(diagonals_left, [count, -1, 1, 1]), 0) & is_next
    is_last &= tf.equal(tf.range(nodes), tf.reshape(last_node, [-1, 1, 1]))

    def forward(state: Any, weights: Any) -> tuple[tf.Tensor, tf.Tensor]:
        sums = tf.maximum(tf.reduce_logsumexp(_arrivals(state[0], *weights), 0), IMPOSSIBLE)
        top = tf.reduce_max(sums, [1, 2])  # Taking it out keeps float32 precise.
        return sums - tf.reshape(top, [-1, 1, 1]), top

    def backward(later: tf.Tensor, now: Any) -> tf.Tensor:
        """Shares out the posteriors of a state among the places in the state before."""
        waited, by_blank, by_label, ends = now
        left = tf.reduce_sum(by_blank * later + shifted(by_label * later, -1, 0), 1, keepdims=True)
        return tf.concat([left, (waited * later)[:, :-1]], 1) + ends

    @tf.custom_gradient
    def log_sum(blanks: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        after, tops = counted_scan(forward, (blanks, labels), (first, first[:, 0, 0]))
        before = tf.concat([tf.expand_dims(first, 0), after[:-1]], 0)
        total = tf.reduce_sum(tf.where(diagonals_left > 0, tops, 0.0), 0)
        total += tf.reduce_sum(tf.where(is_last, before, 0.0), [0, 2, 3])
        impossible = total < IMPOSSIBLE / 2

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            shares = tf.unstack(tf.nn.softmax(_arrivals(before, blanks, labels), 0), 3)
            ends = tf.where(
                is_last, tf.reshape(tf.where(impossible, 0.0, upstream), [-1, 1, 1]), 0.0
            )
            nothing = tf.zeros_like(first)
            posteriors = counted_scan(backward, (*shares, ends), nothing, reverse=True)
            later = tf.concat([posteriors[1:], tf.expand_dims(nothing, 0)], 0)
            return shares[1] * later, shifted(shares[2] * later, -1, 0)

        return tf.where(impossible, float("-inf"), total), gradient

    return log_sum(blanks, labels)


def _arrivals(state: tf.Tensor, blanks: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Returns the ways into the next state, [3, ..., W, N]: waiting, a blank, and a label."""
    here = state[..., :1, :]
    waiting = tf.concat([state[..., 1:, :], tf.zeros_like(here) + IMPOSSIBLE], -2)
    return tf.stack([waiting, here + blanks, shifted(here + labels, 1)])
