"""Chooses the best checkpoint: by Dev, against the starting model, and subject to the guard."""

import enum
from typing import NamedTuple

from asrkit._store.logdir import Logdir
from asrkit._store.results import ScoredSet
from asrkit.core import RunParams
from asrkit.runner.config._scoring import scoring_of
from asrkit.runner.score._measures import guard_job, headline


class Objection(enum.Enum):
    """Why a checkpoint with a better Dev score than the chosen one is passed over."""

    CHANCE = enum.auto()  # Its gain on step 0 could be chance.
    DEAF = enum.auto()  # Its transcripts fit other utterances' labels as well as their own.
    VETOED = enum.auto()
    UNGUARDED = enum.auto()  # The guard is still to be scored.


class Choice(NamedTuple):
    """The best step, if any is scored, and those that are passed over, the best on Dev first."""

    step: int | None
    passed_over: dict[int, Objection]

    def steps_with(self, objection: Objection) -> list[int]:
        return [step for step, own in self.passed_over.items() if own == objection]

    def steps_to_keep(self) -> set[int]:
        """Returns the steps that are or may become the best, and the best by Dev alone."""
        first = [*([] if self.step is None else [self.step]), *list(self.passed_over)[:1]]
        return {*first, *self.steps_with(Objection.UNGUARDED)}


def dev_set(p: RunParams, logdir: Logdir) -> ScoredSet:
    measure = headline(p)
    return ScoredSet(logdir.path / measure.job.folder, measure.name)


def dev_costs(p: RunParams, dev: ScoredSet) -> dict[int, float]:
    """Returns the Dev scores by step, with a sign that makes the lowest the best."""
    sign = -1 if headline(p).higher_is_better else 1
    return {step: sign * value for step, value in dev.history.items()}


def choose(p: RunParams, logdir: Logdir) -> Choice:
    """Finds the best checkpoint from the scores until now. Among equals it is the latest.

    A checkpoint of step 0 is the exception: only a gain that is proved displaces it.
    """
    dev = dev_set(p, logdir)
    costs, steps = dev_costs(p, dev), logdir.checkpoints.steps()
    ranked = sorted(costs, key=lambda step: (costs[step], -step))
    if 0 not in steps or 0 not in costs:
        return Choice(next((step for step in ranked if step in steps), None), {})
    harms, passed_over = _harms(p, logdir), {}
    for step in (each for each in ranked if costs[each] < costs[0]):
        trial = dev.trials().get(step)
        if trial and not trial.follows_audio:
            passed_over[step] = Objection.DEAF
        elif trial and not trial.paired.is_beyond_chance:
            passed_over[step] = Objection.CHANCE
        elif harms and harms.get(step, 0) > scoring_of(p).guard_margin + 1e-12:
            passed_over[step] = Objection.VETOED
        elif step in steps and harms is not None and step not in harms:
            passed_over[step] = Objection.UNGUARDED
        elif step in steps:
            return Choice(step, passed_over)
    return Choice(0, passed_over)


def _harms(p: RunParams, logdir: Logdir) -> dict[int, float] | None:
    """Returns how much worse than step 0 each step is on the guard, or None without a guard."""
    if not (job := guard_job(p)):
        return None
    guard = ScoredSet(logdir.path / job.folder)
    if 0 not in guard.history:
        return {}
    sign = -1 if guard.about.higher_is_better else 1
    return {step: sign * (value - guard.history[0]) for step, value in guard.history.items()}
