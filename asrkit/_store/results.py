"""What a run's scores show: before and after, and whether that is chance. No TensorFlow."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrkit._base import file_io
from asrkit._base.file_io import AnyPath, as_path
from asrkit._scoring.comparable import ScoringRules
from asrkit._scoring.paired import PairedTest, paired_tests
from asrkit._scoring.tallies import ACCURACY, MEASURES, Tally, follow_the_audio
from asrkit._store.about import About
from asrkit._store.scores import Scores, read_values

SCORED = ("dev", "test", "guard")


class Trial(NamedTuple):
    """The evidence that a checkpoint is better than step 0, as the best of all that were scored."""

    paired: PairedTest
    follows_audio: bool


class ScoredSet:
    """One job's scores and transcripts, as they are when they are first asked for."""

    def __init__(self, folder: AnyPath, measure: str | None = None) -> None:
        """Without a `measure`, the files tell which one leads."""
        self.files, self._measure = Scores(folder), measure

    @functools.cached_property
    def by_step(self) -> dict[int, dict[str, float]]:
        return self.files.by_step()

    @functools.cached_property
    def about(self) -> About:
        """What its job wrote. An evaler writes none, and nor did the first release."""
        if about := About.load(self.files.about_file):
            return about
        values = next(iter(self.by_step.values()), {})
        chosen = read_values(self.files.folder.parent / "control" / "best.txt")
        measure = next((name for name in [*chosen, "loss", *values] if name in values), "")
        utterances = int(values.get("total_samples", 0))
        return About(utterances=utterances, measure=measure, higher_is_better=measure == ACCURACY)

    @property
    def measure(self) -> str:
        return self._measure or self.about.measure

    @property
    def rules(self) -> ScoringRules:
        return ScoringRules.of(self.about.is_normalized, self.about.language)

    @functools.cached_property
    def history(self) -> dict[int, float]:
        """The leading measure by step, in order."""
        return {step: x[self.measure] for step, x in self.by_step.items() if self.measure in x}

    @functools.cached_property
    def ids(self) -> Sequence[str]:
        """The utterances' ids, in the order of the transcripts."""
        lines = _lines(self.files.references_file)
        known = self.about.ids
        is_same = len(known) == len(lines) and all(map(str.startswith, lines, known))
        return known if is_same else [line.partition(" ")[0] for line in lines]

    @functools.cached_property
    def references(self) -> list[str]:
        """The texts, as they were written."""
        return self._texts(self.files.references_file) or []

    @functools.cached_property
    def rows(self) -> About:
        """`about`, if its rows are those of `references`, and otherwise one with no rows."""
        return self.about if self.ids is self.about.ids else About()

    def hypotheses(self, step: int) -> list[str] | None:
        """Returns a step's transcripts, if they are there."""
        return self._texts(self.files.hypotheses_file(step)) if self.references else None

    def _texts(self, file: AnyPath) -> list[str] | None:
        lines = _lines(file)
        if len(lines) != len(self.ids) or not all(map(str.startswith, lines, self.ids)):
            return None
        return [line[len(id) + 1 :] for line, id in zip(lines, self.ids, strict=True)]

    def tally(self, step: int) -> Tally | None:
        """Returns each utterance's errors, unless the task counts them in a way of its own."""
        if step not in self.history or self.measure not in MEASURES:
            return None
        return _tally(self._identity, step, self.history[step])

    def trials(self) -> dict[int, Trial]:
        """Returns the evidence for each step after 0 whose errors can be counted."""
        return _trials(self._identity, tuple(self.history.items()))

    def tested(self, first: Tally, second: Tally) -> PairedTest:
        """Tests whether two systems differ on this set, in either direction."""
        gains = (first.errors - second.errors)[np.newaxis]
        return paired_tests(gains, first.lengths, self.rows.speakers, two_sided=True)[0]

    @functools.cached_property
    def _identity(self) -> "_Identity":
        return _Identity(str(self.files.folder), self.measure, self.files.digest())


class _Identity(NamedTuple):
    """With the scores, the key of what is cached, since a controller asks every second."""

    folder: str
    measure: str
    digest: str | None

    def opened(self) -> ScoredSet:
        return ScoredSet(as_path(self.folder), self.measure)


@functools.lru_cache(1024)
def _tally(identity: _Identity, step: int, score: float) -> Tally | None:
    scored = identity.opened()
    if (hypotheses := scored.hypotheses(step)) is None:
        return None
    tally = Tally.of(scored.references, hypotheses, scored.measure, scored.rules)
    return tally if math.isclose(tally.value(), score, abs_tol=1e-9) else None


@functools.lru_cache(8)
def _trials(identity: _Identity, history: Sequence[tuple[int, float]]) -> dict[int, Trial]:
    if identity.measure not in MEASURES or 0 not in dict(history):
        return {}
    later = {step: x for step, score in history if (x := _tally(identity, step, score))}
    if not (start := later.pop(0, None)) or not later:
        return {}
    gains = np.array([start.errors - each.errors for each in later.values()])
    tests = paired_tests(gains, start.lengths, identity.opened().rows.speakers)
    return dict(zip(later, map(Trial, tests, follow_the_audio(list(later.values()))), strict=True))


def _lines(file: AnyPath) -> list[str]:
    text = (file_io.read_if_present(file) or b"").decode("utf-8-sig", "replace")
    return [line.rstrip("\r") for line in text.split("\n") if line]


class Result(NamedTuple):
    """One set's score at step 0, if that was scored, and at a later step."""

    dataset: str  # "Dev", "Test" or "Guard"
    corpus: str
    utterances: int
    measure: str
    higher_is_better: bool
    is_normalized: bool
    before: float | None
    after: float
    paired: PairedTest | None  # Dev's allows for the choice among the checkpoints.

    @property
    def is_gain(self) -> bool:
        is_same = self.before is None or self.before == self.after
        return not is_same and (self.after > (self.before or 0)) == self.higher_is_better


def scored_sets(logdir: AnyPath, task_name: str | None = None) -> dict[str, ScoredSet]:
    """Returns those of "dev", "test" and "guard" that have scores: a decoder's, else the loss."""
    names, suffix = file_io.names_in(logdir), f"_{task_name}" if task_name else ""
    kind = "decoder" if any(f"decoder_{x}{suffix}" in names for x in SCORED) else "eval"
    sets = {x: ScoredSet(logdir / name) for x in SCORED if (name := f"{kind}_{x}{suffix}") in names}
    return {dataset: each for dataset, each in sets.items() if each.history}


def chosen_step(logdir: AnyPath, sets: Sequence[ScoredSet]) -> int | None:
    """Returns the step that the controller chose, else the last that is scored in these sets."""
    newest = max((step for each in sets for step in each.history), default=None)
    step = read_values(logdir / "control" / "best.txt").get("step", newest)
    return None if step is None else int(step)


def result_of(dataset: str, scored: ScoredSet, step: int) -> Result:
    """Compares a step at which this set is scored with step 0."""
    paired = None
    if dataset == "dev":
        paired = trial.paired if (trial := scored.trials().get(step)) else None
    elif step and (start := scored.tally(0)) and (later := scored.tally(step)):
        paired = scored.tested(start, later)
    about = scored.about
    return Result(
        dataset.title(),
        about.corpus,
        about.utterances,
        scored.measure,
        about.higher_is_better,
        about.is_normalized,
        scored.history.get(0),
        scored.history[step],
        paired,
    )


def before_and_after(
    logdir: AnyPath, step: int | None = None, task_name: str | None = None
) -> list[Result]:
    """Returns the result of each set that is scored at a step: by default, at the best one."""
    sets = scored_sets(logdir, task_name)
    if (step := chosen_step(logdir, list(sets.values())) if step is None else step) is None:
        return []
    return [result_of(name, each, step) for name, each in sets.items() if step in each.history]
