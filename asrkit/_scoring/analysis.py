"""Confidence intervals and significance of error rates, and the commonest errors."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._scoring.rates import aligned

_RESAMPLES = 10_000
_DRAWS_AT_ONCE = 5_000_000


class Errors:
    """The word or character errors that one system makes in each utterance of a test set."""

    def __init__(self, refs: Sequence[str], hyps: Sequence[str], by_character: bool) -> None:
        self._confusions: collections.Counter[tuple[str, str]] = collections.Counter()
        rows = []
        for reference, hypothesis in zip(refs, hyps, strict=True):
            pairs = aligned(reference, hypothesis, by_character)
            wrong = [(ref, hyp) for ref, hyp in pairs if ref != hyp]
            self._confusions.update(wrong)
            rows.append((len(wrong), sum(ref != "" for ref, _ in pairs)))
        self._counts, self._lengths = np.array(rows).T

    def interval(self) -> list[float]:
        """Returns [low, high]: the 95% bootstrap interval of the error rate."""
        return _central_95(_bootstrap(self._counts, self._lengths))

    def commonest(self, most: int) -> list[dict[str, Any]]:
        """Returns the `most` commonest confusions. One side is "" for a deletion or insertion."""
        ranked = sorted(self._confusions.items(), key=lambda item: (-item[1], item[0]))
        return [{"ref": ref, "hyp": hyp, "count": count} for (ref, hyp), count in ranked[:most]]

    def compared_with(self, other: "Errors") -> dict[str, Any]:
        """Returns the other system's rate minus this one's, with a paired bootstrap test."""
        changes = other._counts - self._counts
        draws = _bootstrap(changes, self._lengths)
        rarer_sign = min(np.sum(draws <= 0), np.sum(draws >= 0))
        return {
            "difference": float(changes.sum() / max(self._lengths.sum(), 1)),
            "difference_interval": _central_95(draws),
            "p_value": min(2 * (int(rarer_sign) + 1) / (_RESAMPLES + 1), 1.0),
            "better_utterances": int(np.sum(changes < 0)),
            "worse_utterances": int(np.sum(changes > 0)),
        }


def _bootstrap(counts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.float64]:
    """Returns the error rates of resampled test sets, [resamples] (Bisani and Ney 2004).

    `counts` and `lengths` are each utterance's errors and reference length. Utterances with the
    same two numbers are drawn together, so a large set takes no longer.
    """
    distinct, sizes = np.unique(np.stack([counts, lengths], 1), axis=0, return_counts=True)
    random, sums = np.random.default_rng(0), []
    at_once = max(_DRAWS_AT_ONCE // len(distinct), 1)
    for first in range(0, _RESAMPLES, at_once):
        draws = random.multinomial(
            len(counts), sizes / len(counts), min(at_once, _RESAMPLES - first)
        )
        sums.append(draws @ distinct)
    errors, totals = np.concatenate(sums).T
    return errors / np.maximum(totals, 1)


def _central_95(draws: NDArray[np.float64]) -> list[float]:
    return np.percentile(draws, [2.5, 97.5]).tolist()
