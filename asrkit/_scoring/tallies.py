"""Each utterance's errors under a measure, from which sets are split up and systems compared."""

from collections.abc import Sequence
from typing import NamedTuple, Self, cast

import numpy as np

from asrkit._scoring.comparable import ScoringRules
from asrkit._scoring.paired import Counts, paired_tests
from asrkit._scoring.rates import RATES, Rate, units_of
from asrkit._text.writing_systems import without_optional_spaces
from asrkit.ops._edit_distance import edit_distance

ACCURACY = "accuracy"
MEASURES = (*RATES, ACCURACY)
"""Those that can be counted from texts alone."""

_HEARING_LEVEL = 0.01  # Strict, since a model that does hear passes by far.


class Tally(NamedTuple):
    """A system's errors in each utterance and the references' lengths, [utterances] each.

    `crossed` has the errors of each hypothesis against another utterance's reference. The rows of
    `partners`, [pairs, 2], have swapped theirs.
    """

    measure: str
    errors: Counts
    lengths: Counts
    crossed: Counts
    partners: Counts

    @classmethod
    def of(
        cls, references: Sequence[str], hypotheses: Sequence[str], measure: str, rules: ScoringRules
    ) -> Self:
        """Counts the errors in texts as they were written. A label is one unit."""
        texts = rules.apply_to_set(references, hypotheses)
        refs, hyps = ([compared_units(x, measure, rules) for x in each] for each in texts)
        errors = np.array(list(map(edit_distance, refs, hyps)), np.int64)
        partners, crossed = _partners(texts[0]), errors.copy()
        for a, b in partners.tolist():
            crossed[[a, b]] = edit_distance(refs[b], hyps[a]), edit_distance(refs[a], hyps[b])
        return cls(measure, errors, np.array(list(map(len, refs)), np.int64), crossed, partners)

    def value(self, rows: Sequence[int] | slice = slice(None)) -> float:
        """Returns the measure of these utterances together."""
        rate = int(self.errors[rows].sum()) / max(int(self.lengths[rows].sum()), 1)
        return 1 - rate if self.measure == ACCURACY else rate


def label_of(measure: str) -> str:
    """Returns a measure's name for people: a short one is an acronym, like WER."""
    return measure.upper() if len(measure) <= 3 else measure


def compared_units(text: str, measure: str, rules: ScoringRules) -> Sequence[str]:
    """Returns what a measure counts in a text to which the rules have been applied."""
    if measure == ACCURACY:
        return [text]
    is_tight = measure == "cer" and rules.normalizes
    return units_of(without_optional_spaces(text) if is_tight else text, cast(Rate, measure))


def follow_the_audio(tallies: Sequence[Tally]) -> list[bool]:
    """Returns whether each system's hypotheses fit their own references better than others'.

    If not, it has at most learned what the labels usually say. That alone can lower an error rate.
    """
    partners = tallies[0].partners
    if not len(partners):
        return [True] * len(tallies)
    own = np.array([each.errors[partners].sum(axis=1) for each in tallies])
    crossed = np.array([each.crossed[partners].sum(axis=1) for each in tallies])
    tests = paired_tests(crossed - own, np.ones(len(partners), np.int64))
    is_plain = 2 * own.sum(axis=1) < crossed.sum(axis=1)  # For a set that is too small to test.
    return [x.p_value < _HEARING_LEVEL or bool(is_plain[at]) for at, x in enumerate(tests)]


def _partners(references: Sequence[str]) -> Counts:
    """Pairs utterances at random that have different texts of about as many words, [pairs, 2]."""
    shuffled = np.random.default_rng(0).permutation(len(references)).tolist()
    order = sorted(shuffled, key=lambda row: references[row].count(" "))
    pairs = zip(order[::2], order[1::2], strict=False)
    unlike = [(a, b) for a, b in pairs if references[a] != references[b]]
    return np.array(unlike, np.int64).reshape(-1, 2)
