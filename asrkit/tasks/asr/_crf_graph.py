"""An n-gram model of the training labels, whose order is higher where they have more to go on."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit.core._vocabulary import BLANK
from asrkit.ops._crf import TokenGraph

_LONGEST_HISTORY = 6  # Or a few sentences that are said many times would take every state.


def estimate_graph(labels: Iterable[tf.RaggedTensor], contexts: int) -> tuple[TokenGraph, float]:
    """Returns the unsmoothed model, and its entropy in nats for each token.

    Its states are the start, each token, and at most `contexts` of the commonest longer histories.
    """
    tokens = np.concatenate([[BLANK], *map(_with_separators, labels)]).astype(np.int32)
    size = int(tokens.max()) + 1
    # Each place has the number of the longest history that ends there. The first are the tokens.
    states, places = tokens.copy(), np.flatnonzero(tokens)
    counts, last_tokens = np.zeros(0, np.int64), np.arange(size)
    history, longer = tokens[places - 1], []
    for _ in range(_LONGEST_HISTORY - 1):
        keys, which, seen = _distinct(history, tokens[places], size)
        least = _least_count(np.concatenate([counts, seen]), contexts)
        is_kept = seen >= least
        numbers = len(last_tokens) + np.cumsum(is_kept) - 1
        counts = np.concatenate([counts, seen[is_kept]])
        last_tokens = np.concatenate([last_tokens, keys[is_kept] % size])
        places, history = places[is_kept[which]], numbers[which[is_kept[which]]].astype(np.int32)
        longer.append((places, history))
        goes_on = tokens[places + 1] != BLANK
        places, history = places[goes_on] + 1, history[goes_on]
    least = _least_count(counts, contexts)
    for places, history in longer:
        is_kept = counts[history - size] >= least
        states[places[is_kept]] = history[is_kept]

    is_used = np.bincount(states, minlength=len(last_tokens)) > 0
    states, count = (np.cumsum(is_used, dtype=np.int32) - 1)[states], int(is_used.sum())
    places = np.flatnonzero(tokens)
    arcs, _, seen = _distinct(states[places], states[places - 1], count)
    targets, sources = (each.astype(np.int32) for each in np.divmod(arcs, count))
    shares = seen / np.bincount(sources, seen)[sources]
    entered_by = last_tokens[is_used].astype(np.int32)
    graph = TokenGraph(entered_by, sources, targets, shares.astype(np.float32))
    return graph, float(-(seen * np.log(shares)).sum() / max(len(places), 1))


def _with_separators(labels: tf.RaggedTensor) -> NDArray[np.int32]:
    """Returns the tokens of all the rows, with a blank after each row."""
    return np.insert(labels.flat_values.numpy(), labels.row_limits().numpy(), BLANK)


def _distinct(
    first: NDArray[np.int32], second: NDArray[np.int32], size: int
) -> tuple[NDArray[np.int64], ...]:
    """Returns each distinct pair as `first * size + second`, each place's pair, and the counts."""
    return np.unique(first * np.int64(size) + second, return_inverse=True, return_counts=True)


def _least_count(counts: NDArray[np.int64], most: int) -> int:
    """Returns the lowest count that no more than `most` reach, but at least 2."""
    return max(int(np.sort(counts)[-most - 1]) + 1 if len(counts) > most else 0, 2)
