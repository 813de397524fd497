"""One step's transcripts of a set, aligned with the references for the report."""

import collections
import functools
from collections.abc import Sequence
from typing import Self

from asrkit._scoring.rates import leading_rate, pairs_of
from asrkit._scoring.tallies import ACCURACY, Tally, compared_units
from asrkit._store.results import ScoredSet
from asrkit.ops._edit_distance import align


class Transcripts:
    """The references and one step's hypotheses, in the form in which they are compared."""

    def __init__(self, scored: ScoredSet, step: int, hypotheses: Sequence[str]) -> None:
        """Under a measure of the task's own, the errors are those of the usual rate."""
        written, self._rules, self.step = scored.references, scored.rules, step
        self.refs, self.hyps = scored.rules.apply_to_set(written, hypotheses)
        tally = scored.tally(step)
        has_labels = any(name.startswith("confusion/") for name in scored.by_step[step])
        usual = ACCURACY if has_labels else leading_rate(self.refs)
        self.measure = scored.measure if tally else usual
        self.tally = tally or Tally.of(written, hypotheses, self.measure, self._rules)

    @classmethod
    def of(cls, scored: ScoredSet, step: int | None) -> Self | None:
        """Returns None unless the set was decoded at this step."""
        if step is None or step not in scored.history:
            return None
        hypotheses = scored.hypotheses(step)
        return None if hypotheses is None else cls(scored, step, hypotheses)

    @functools.cached_property
    def confusions(self) -> collections.Counter[tuple[str, str]]:
        """How often each (ref, hyp) error occurs. One side is "" for a deletion or insertion."""
        found = collections.Counter[tuple[str, str]]()
        for row in self.tally.errors.nonzero()[0].tolist():
            texts = (self.refs[row], self.hyps[row])
            ref, hyp = (compared_units(x, self.measure, self._rules) for x in texts)
            found.update(x for x in pairs_of(ref, hyp, align(ref, hyp)) if x[0] != x[1])
        return found
