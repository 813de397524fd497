"""The normaliser of CTC-CRF (Xiang and Ou 2019), by the C++ kernel or in plain TensorFlow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core._padded import Padded
from asrkit.ops._library import is_native, kernels, threads
from asrkit.ops._loops import counted_scan

_LEAST_LOG_PROB, _MOST_BACKWARD = -30.0, 1e20  # As in losses/crf_normalizer.cc, which says why.
_Pair = tuple[tf.Tensor, tf.Tensor]


class TokenGraph(NamedTuple):
    """An n-gram model of tokens. A text starts in state 0, and may end in any."""

    tokens: NDArray[np.int32]  # That each state is entered by, [states]. State 0 has the blank.
    sources: NDArray[np.int32]  # [arcs]
    targets: NDArray[np.int32]  # [arcs], in rising order.
    probabilities: NDArray[np.float32]  # [arcs]


def crf_normalizer(log_probs: Padded, graph: TokenGraph) -> tf.Tensor:
    """Returns the log of the sum, over all texts, of CTC's probability times the graph's, [batch].

    `log_probs` is [batch, time, classes], in float32.
    """

    @tf.custom_gradient
    def normalizer(values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        if is_native(values):
            totals, posteriors, _ = kernels().asrkit_crf_normalizer(
                values, log_probs.lengths, *graph, threads=threads()
            )
        else:
            totals, posteriors = _forward_backward(Padded(values, log_probs.lengths), graph)
        return totals, lambda upstream: upstream[:, None, None] * posteriors

    return normalizer(log_probs.values)


def _forward_backward(log_probs: Padded, graph: TokenGraph) -> _Pair:
    """Returns the log totals and each class's posteriors, as the kernel does."""
    states, classes = len(graph.tokens), log_probs.values.shape[2]
    mask = tf.expand_dims(log_probs.mask(), 2)
    probs = tf.exp(tf.maximum(log_probs.values, _LEAST_LOG_PROB))
    probs = tf.transpose(tf.where(mask, probs, tf.one_hot(0, classes)), [1, 2, 0])  # [T, V, B]
    # An arc that repeats a token starts only from a blank, whose sums are stacked after the rest.
    is_repeat = graph.tokens[graph.sources] == graph.tokens[graph.targets]
    origins, weights = graph.sources + states * is_repeat, graph.probabilities[:, None]

    def forward(sums: tuple[tf.Tensor, ...], emit: tf.Tensor) -> tuple[tf.Tensor, ...]:
        token, blank, _ = sums
        leaving = weights * tf.gather(tf.concat([token + blank, blank], 0), origins)
        entering = tf.math.unsorted_segment_sum(leaving, graph.targets, states)
        token, blank = (token + entering) * tf.gather(emit, graph.tokens), (token + blank) * emit[0]
        total = tf.reduce_sum(token + blank, 0)
        return token / total, blank / total, total

    def backward(sums: tuple[tf.Tensor, ...], emit: tf.Tensor) -> tuple[tf.Tensor, ...]:
        token, blank, _ = sums
        entering = token * tf.gather(emit, graph.tokens)
        arcs = weights * tf.gather(entering, graph.targets)
        through = tf.math.unsorted_segment_sum(arcs, origins, 2 * states)
        either = through[:states] + blank * emit[0]
        earlier = either + entering, either + through[states:]
        return *(tf.minimum(each, _MOST_BACKWARD) for each in earlier), token

    zeros = tf.zeros([states, tf.shape(probs)[2]])
    start = zeros, zeros + tf.one_hot(0, states)[:, None], zeros[0]
    in_token, _, totals = counted_scan(forward, probs, start)
    scaled = probs / tf.expand_dims(totals, 1)
    *_, after_token = counted_scan(backward, scaled, (zeros + 1,) * 3, reverse=True)
    of_states = tf.transpose(in_token * after_token, [2, 0, 1])
    posteriors = of_states @ tf.one_hot(graph.tokens, classes)
    posteriors += tf.one_hot(0, classes) * (1 - tf.reduce_sum(posteriors, 2, keepdims=True))
    return tf.reduce_sum(tf.math.log(totals), 0), tf.where(mask, posteriors, 0.0)
