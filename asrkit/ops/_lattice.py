"""The forward-backward algorithm in plain TensorFlow, with few iterations of a loop.

An iteration costs a GPU about the same whatever it computes. So moves are joined in pairs, all at
once and several times over, and one loop runs over the joined moves in both directions.

A move is [..., jumps, states]: the log weight of going from state s to s + jump.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from asrkit.ops._loops import counted_scan

IMPOSSIBLE = -1e30  # The log of 0. Being finite, it can be subtracted from itself.
_JOININGS = 3  # Each halves the loop, and about doubles the arithmetic.


def log_sum_over_paths(
    moves: Sequence[tf.Tensor], lengths: tf.Tensor, is_final: tf.Tensor
) -> tf.Tensor:
    """Returns the log of the total weight of the paths through a lattice, [batch].

    A path starts in state 0, makes `lengths` moves, and ends in a state that `is_final`.
    moves[k][b, n, s] is the log weight of going from state s to s + k in move n.
    """
    jumps, group = len(moves), 2**_JOININGS
    weights = tf.transpose(tf.stack(moves), [2, 1, 0, 3])  # [N, B, K, S]
    spare = group - tf.shape(weights)[0] % group  # At least one, for a batch without frames.
    weights = tf.maximum(tf.pad(weights, [[0, spare], [0, 0], [0, 0], [0, 0]]), IMPOSSIBLE)
    count, batch, _, states = tf.unstack(tf.shape(weights))
    under_way = tf.reshape(tf.range(count), [-1, 1, 1, 1]) < tf.reshape(lengths, [-1, 1, 1])
    staying = tf.expand_dims(tf.one_hot(0, jumps, 0.0, IMPOSSIBLE), 1)
    final = tf.where(is_final, 0.0, IMPOSSIBLE)
    first = tf.zeros_like(final) + tf.one_hot(0, states, 0.0, IMPOSSIBLE)

    @tf.custom_gradient
    def log_sum(weights: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        # The backward recursion is the forward one of the mirrored lattice, in more rows.
        mirrored = tf.reverse(skewed(weights)[..., :states], [0, 3])
        starts = tf.concat([first, tf.reverse(final, [1])], 0)
        sums, last = _forward(starts, tf.concat([weights, mirrored], 1), _JOININGS)
        total = tf.reduce_logsumexp(last[:batch] + final, 1)
        impossible = total < IMPOSSIBLE / 2

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            before, after = sums[:, :batch], tf.reverse(sums[:, batch:], [0, 2])
            through = tf.stack([before + shifted(after, -k) for k in range(jumps)], 2) + weights
            # Every path takes exactly one arc in each move, so their posteriors add up to 1.
            posteriors = tf.exp(through - tf.reduce_max(through, [2, 3], keepdims=True))
            posteriors /= tf.reduce_sum(posteriors, [2, 3], keepdims=True)
            return posteriors * tf.reshape(tf.where(impossible, 0.0, upstream), [-1, 1, 1])

        return tf.where(impossible, float("-inf"), total), gradient

    return log_sum(tf.where(under_way, weights, staying))


def _forward(start: tf.Tensor, moves: tf.Tensor, joinings: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the log sums before each move, [N, B, S], and after the last, [B, S].

    Each [S] of the former has lost a constant, which keeps float32 precise.
    """
    if joinings:
        even, last = _forward(start, _joined(moves[::2], moves[1::2]), joinings - 1)
        pairs = tf.stack([even, _after(even, moves[::2])], 1)
        return tf.reshape(pairs, tf.concat([tf.shape(moves)[:1], tf.shape(start)], 0)), last

    def step(state: Any, move: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        sums = _after(state[0], move)
        top = tf.reduce_max(sums, 1, keepdims=True)
        return sums - top, top

    sums, tops = counted_scan(step, moves, (start, start[:, :1]))
    return tf.concat([tf.expand_dims(start, 0), sums[:-1]], 0), sums[-1] + tf.reduce_sum(tops, 0)


def _after(sums: tf.Tensor, move: tf.Tensor) -> tf.Tensor:
    """Returns the log sums, [..., S], one move later."""
    return _log_add([shifted(sums + move[..., k, :], k) for k in range(move.shape[-2])])


def _joined(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Returns the moves, [N, B, 2 K - 1, S], that equal each of `first` and then of `second`."""
    jumps, ways = first.shape[2], []
    for k in range(jumps):
        way = first[:, :, k : k + 1] + shifted(second, -k)
        ways.append(
            tf.pad(way, [[0, 0], [0, 0], [k, jumps - 1 - k], [0, 0]], "CONSTANT", IMPOSSIBLE)
        )
    return _log_add(ways)


def _log_add(terms: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns log(sum(exp(terms))). Unlike a reduction of their stack, XLA makes it one kernel."""
    top = functools.reduce(tf.maximum, terms)
    return tf.maximum(top + tf.math.log(tf.add_n([tf.exp(x - top) for x in terms])), IMPOSSIBLE)


def shifted(x: tf.Tensor, by: int, fill: float = IMPOSSIBLE) -> tf.Tensor:
    """Moves the last axis towards its end, or for a negative `by` towards its start."""
    padding = [[0, 0]] * (x.shape.rank - 1) + [[max(by, 0), max(-by, 0)]]
    padded = tf.pad(x, padding, constant_values=fill)
    return padded[..., :-by] if by > 0 else padded[..., -by:]


def skewed(x: tf.Tensor) -> tf.Tensor:
    """Turns [..., R, C] into [..., R, C + R - 1], where row r has moved r towards the end."""
    *outer, rows, columns = tf.unstack(tf.shape(x))
    padded = tf.pad(x, [[0, 0]] * (len(outer) + 1) + [[0, rows]], "CONSTANT", IMPOSSIBLE)
    flat = tf.reshape(padded, [*outer, rows * (columns + rows)])[..., : rows * (columns + rows - 1)]
    return tf.reshape(flat, [*outer, rows, columns + rows - 1])
