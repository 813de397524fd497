"""Confidence intervals and significance of error rates, and the commonest errors."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._scoring.rates import RATES, Rate, pairs_of, units_of, word_figures
from asrkit._text.writing_systems import without_optional_spaces
from asrkit.ops._edit_distance import align, edit_distance

_RESAMPLES = 10_000
_DRAWS_AT_ONCE = 5_000_000


class Errors:
    """The errors that one system makes in each utterance of a test set."""

    def __init__(
        self, refs: Sequence[str], hyps: Sequence[str], lead: Rate, ignore_optional_spaces: bool
    ) -> None:
        """The intervals and confusions are those of the rate `lead`.

        With `ignore_optional_spaces`, the CER leaves out the spaces in scripts such as Thai.
        """
        self._confusions: collections.Counter[tuple[str, str]] = collections.Counter()
        self._word_edits = np.zeros([len(refs), 4], np.int64)  # The counts of =, S, D and I.
        # Each utterance's errors and length, by rate.
        self._totals = {rate: np.zeros([len(refs), 2], np.int64) for rate in RATES}
        for row, texts in enumerate(zip(refs, hyps, strict=True)):
            for rate in RATES:
                is_tight = rate == "cer" and ignore_optional_spaces
                ref, hyp = (
                    units_of(without_optional_spaces(text) if is_tight else text, rate)
                    for text in texts
                )
                self._totals[rate][row] = self._count(row, ref, hyp, rate, lead), len(ref)
        self._counts, self._lengths = self._totals[lead].T

    def _count(
        self, row: int, ref: Sequence[str], hyp: Sequence[str], rate: Rate, lead: Rate
    ) -> int:
        """Returns an utterance's number of errors, and notes what they are where that is needed."""
        if rate not in ("wer", lead):
            return edit_distance(ref, hyp)
        edits = align(ref, hyp)
        if rate == "wer":
            self._word_edits[row] = [edits.count(each) for each in "=SDI"]
        if rate == lead:
            self._confusions.update(
                pair for pair in pairs_of(ref, hyp, edits) if len(set(pair)) > 1
            )
        return len(edits) - edits.count("=")

    def figures(self, rows: list[int] | slice = slice(None)) -> dict[str, float]:
        """Returns the rates of these utterances together, and the counts behind the WER."""

        def value(rate: Rate) -> float:
            errors, length = self._totals[rate][rows].sum(axis=0).tolist()
            return errors / max(length, 1)

        edits = dict(zip("=SDI", self._word_edits[rows].sum(axis=0).tolist(), strict=True))
        return word_figures(collections.Counter(edits), value("cer")) | {"mer": value("mer")}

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
