"""The losses in plain TensorFlow, for XLA. Each is a sum over the paths through a lattice."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from asrkit.core._padded import Padded
from asrkit.ops._loops import counted_scan

IMPOSSIBLE = -1e30  # The log of 0. Being finite, it can be subtracted from itself.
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
    may_skip = tf.not_equal(classes, _shifted(classes, -2, _BLANK))
    skip = tf.where(tf.expand_dims(may_skip, 1), _shifted(emit, -2), IMPOSSIBLE)
    states, last = tf.range(tf.shape(classes)[1]), 2 * tf.expand_dims(labels.lengths, 1)
    is_final = tf.equal(states, last) | tf.equal(states, last - 1)
    return -_log_sum_over_paths([emit, _shifted(emit, -1), skip], logits.lengths, is_final)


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
    return -_log_sum_over_paths(weights, moves.lengths + label_lengths, is_final)


def _valid_nodes(lattice: Padded, label_lengths: tf.Tensor) -> tf.Tensor:
    """Returns which nodes of the lattice are not padding, [B, T, U + 1]."""
    alphas = tf.range(tf.shape(lattice.values)[2]) <= tf.expand_dims(label_lengths, 1)
    return tf.expand_dims(lattice.mask(), 2) & tf.expand_dims(alphas, 1)


def _by_diagonal(x: tf.Tensor) -> tf.Tensor:
    """Turns [B, T, N] into [B, T + N - 1, N], a row for each diagonal: column u moves down u."""
    batch, frames, nodes = tf.unstack(tf.shape(x))
    rows = tf.pad(tf.transpose(x, [0, 2, 1]), [[0, 0], [0, 0], [0, nodes]], "CONSTANT", IMPOSSIBLE)
    flat = tf.reshape(rows, [batch, nodes * (frames + nodes)])[:, : nodes * (frames + nodes - 1)]
    return tf.transpose(tf.reshape(flat, [batch, nodes, frames + nodes - 1]), [0, 2, 1])


def _log_sum_over_paths(
    moves: Sequence[tf.Tensor], lengths: tf.Tensor, is_final: tf.Tensor
) -> tf.Tensor:
    """Returns the log of the total weight of the paths through a lattice, [batch].

    A path starts in state 0, makes `lengths` moves, and ends in a state that `is_final`.
    moves[k][b, n, s] is the log weight of going from state s to s + k in move n.
    """
    num_jumps = len(moves)
    weights = tf.transpose(tf.stack(moves), [2, 0, 1, 3])  # [N, K, B, S]
    # One more move than the longest path has, so that there is one even without frames.
    weights = tf.maximum(tf.pad(weights, [[0, 1], [0, 0], [0, 0], [0, 0]]), IMPOSSIBLE)
    under_way = tf.reshape(tf.range(tf.shape(weights)[0]), [-1, 1, 1, 1]) < tf.reshape(
        lengths, [-1, 1]
    )
    staying = tf.reshape(tf.one_hot(0, num_jumps, 0.0, IMPOSSIBLE), [num_jumps, 1, 1])
    final = tf.where(is_final, 0.0, IMPOSSIBLE)
    first = tf.zeros_like(final) + tf.one_hot(0, tf.shape(final)[1], 0.0, IMPOSSIBLE)

    def forward(before: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        return tf.stack([_shifted(before + weight[k], k) for k in range(num_jumps)])

    def backward(after: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        return weight + tf.stack([_shifted(after, -k) for k in range(num_jumps)])

    @tf.custom_gradient
    def log_sum(weights: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        alphas, scales = _recurse(forward, weights, first, reverse=False)
        total = tf.reduce_sum(scales, 0) + tf.reduce_logsumexp(alphas[-1] + final, 1)
        impossible = total < IMPOSSIBLE / 2

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            betas, _ = _recurse(backward, weights, final, reverse=True)
            before = tf.concat([tf.expand_dims(first, 0), alphas[:-1]], 0)
            after = tf.concat([betas[1:], tf.expand_dims(final, 0)], 0)
            through = (
                tf.stack([before + _shifted(after, -k) for k in range(num_jumps)], 1) + weights
            )
            # Every path takes exactly one arc in each move, so their posteriors add up to 1.
            posteriors = tf.exp(through - tf.reduce_max(through, [1, 3], keepdims=True))
            posteriors /= tf.reduce_sum(posteriors, [1, 3], keepdims=True)
            return posteriors * tf.expand_dims(tf.where(impossible, 0.0, upstream), 1)

        return tf.where(impossible, float("-inf"), total), gradient

    return log_sum(tf.where(under_way, weights, staying))


def _recurse(
    arcs: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    weights: tf.Tensor,
    start: tf.Tensor,
    reverse: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Runs the forward or backward recursion, and returns its log sums and their scales.

    The sums after each move, [N, B, S], have their largest, [N, B], subtracted, which keeps float32
    precise.
    """

    def move(state: tuple[tf.Tensor, tf.Tensor], weight: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        sums = tf.maximum(tf.reduce_logsumexp(arcs(state[0], weight), 0), IMPOSSIBLE)
        top = tf.reduce_max(sums, 1)
        return sums - tf.expand_dims(top, 1), top

    return counted_scan(move, weights, (start, start[:, 0]), reverse=reverse)


def _shifted(x: tf.Tensor, by: int, fill: float = IMPOSSIBLE) -> tf.Tensor:
    """Moves the last axis towards its end, or for a negative `by` towards its start."""
    padding = [[0, 0]] * (x.shape.rank - 1) + [[max(by, 0), max(-by, 0)]]
    padded = tf.pad(x, padding, constant_values=fill)
    return padded[..., :-by] if by > 0 else padded[..., -by:]
