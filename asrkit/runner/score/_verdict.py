"""The sentences with which a run that scored its starting model says what training achieved."""

from collections.abc import Iterator

from asrkit._scoring.tallies import label_of
from asrkit._store.logdir import Logdir
from asrkit._store.results import Result, ScoredSet, before_and_after
from asrkit.core import RunParams
from asrkit.runner.config._scoring import scoring_of
from asrkit.runner.score._choice import Choice, Objection, choose, dev_costs, dev_set
from asrkit.runner.score._measures import guard_job, headline


class Verdict:
    """Compares the chosen checkpoint with step 0, for the task that chooses."""

    def __init__(self, p: RunParams, logdir: Logdir) -> None:
        self._p, self._logdir, self._measure = p, logdir, headline(p)
        self._dev, self.choice = dev_set(p, logdir), choose(p, logdir)
        self.has_start = 0 in self._dev.history and self.choice.step is not None

    def lines(self) -> list[str]:
        """Returns all that there is to say. It is nothing if step 0 was not scored."""
        if not self.has_start:
            return []
        results = before_and_after(self._logdir.path, self.choice.step, self._measure.job.task_name)
        wanted = [x for x in results if x.dataset != "Guard" or guard_job(self._p)]
        return [*map(self._figures, wanted), *self.reasons(), self.conclusion()]

    def conclusion(self) -> str:
        if step := self.choice.step:
            return f"The model that loads is that of step {step:,}."
        return "Training found nothing better, so the model that loads is the starting one."

    def closest_step(self) -> int | None:
        """Returns the step after 0 with the best Dev score, whether or not it was chosen."""
        costs = dev_costs(self._p, self._dev)
        return min(costs.keys() - {0}, key=lambda step: (costs[step], -step), default=None)

    def reasons(self) -> Iterator[str]:
        """Yields why the checkpoint with the best Dev score was not chosen, and any vetoes."""
        choice, step = self.choice, self.closest_step()
        if step is None or step == choice.step:
            return
        figure = f"Dev {self._measure.label} {self._dev.history[step]:{self._measure.style}}"
        had, objection = f"Step {step:,} had {figure}", choice.passed_over.get(step)
        if objection == Objection.CHANCE:
            test = self._dev.trials()[step].paired.describe()
            yield f"{had}, but that gain could be chance ({test})."
        elif objection == Objection.DEAF:
            yield (
                f"{had}, but its output fits other utterances' labels as well as their own. "
                "Check that the labels belong to the audio."
            )
        elif objection == Objection.UNGUARDED:
            yield f"{had}, but the guard has not been scored there yet."
        elif objection or not choice.step:
            yield f"{had}, the best after step 0."
        yield from self._vetoes(choice)
        if objection and step in self._logdir.checkpoints.steps():
            yield f"To use it all the same, name ckpt-{step:08d} in the run's folder train/."

    def _vetoes(self, choice: Choice) -> Iterator[str]:
        if (steps := sorted(choice.steps_with(Objection.VETOED))) and (job := guard_job(self._p)):
            guard = ScoredSet(self._logdir.path / job.folder)
            some = ", ".join(f"step {x:,} ({guard.history[x]:.2%})" for x in steps[:5])
            more = f" and {len(steps) - 5} more" if len(steps) > 5 else ""
            yield (
                f"The guard vetoed {some}{more}: its {label_of(guard.measure)} was "
                f"{guard.history[0]:.2%} before, and train.guard_margin allows {self._margin()}."
            )

    def _figures(self, result: Result) -> str:
        style, name = self._measure.style, f"{result.dataset} {label_of(result.measure)}"
        if result.before is None:
            return f"{name}: {result.after:{style}} after. Step 0 was not scored."
        if not self.choice.step:
            return f"{name}: {result.before:{style}} before and after."
        figures = f"{name}: {result.before:{style}} before, {result.after:{style}} after."
        if result.dataset == "Guard":
            return f"{figures} That is within the margin of {self._margin()}."
        return f"{figures} {significance(result)}"

    def _margin(self) -> str:
        points = 100 * scoring_of(self._p).guard_margin
        return f"{points:.3g} point{'s' * (points != 1)}"


def significance(result: Result, briefly: bool = False) -> str:
    """Returns a sentence on whether the change from before to after is beyond chance."""
    if result.before == result.after:
        return "There is no change."
    if not result.paired:
        return "This measure has no test for chance."
    judged = "is beyond chance" if result.paired.is_beyond_chance else "could be chance"
    evidence = "" if briefly else f" ({result.paired.describe()})"
    return f"The {'gain' if result.is_gain else 'loss'} {judged}{evidence}."
