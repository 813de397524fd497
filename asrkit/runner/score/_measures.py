"""Which jobs score each task of a run, and which of their measures picks the best checkpoint."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from asrkit._base.errors import UserError
from asrkit._scoring.tallies import label_of
from asrkit._store.multi_task import deciding_task, params_of_task, task_names
from asrkit.core import RunParams, UnlabelledTask
from asrkit.core._multi_task import MAIN
from asrkit.core._task import headline_of
from asrkit.runner.config._jobs import ScoringJob
from asrkit.runner.config._scoring import scoring_of


class Headline(NamedTuple):
    """The measure by which a task is judged, and the job that writes it for Dev."""

    name: str
    higher_is_better: bool
    job: ScoringJob

    @property
    def label(self) -> str:
        return label_of(self.name)

    @property
    def style(self) -> str:
        """The format of its values: a decoder's are fractions, and an evaler's plain numbers."""
        return ".2%" if self.job.kind == "decoder" else ".4g"


def headline(p: RunParams, task_name: str | None = None) -> Headline:
    """Returns a task's headline; by default, that of the task which picks the best checkpoint."""
    name = task_name or deciding_task(p)
    task = params_of_task(p, name).task
    kind = "evaler" if issubclass(task.cls, UnlabelledTask) else "decoder"
    job = ScoringJob(kind, "dev", task_name=None if name == MAIN else name)
    return Headline(headline_of(task), task.cls.higher_is_better, job)


def guard_job(p: RunParams) -> ScoringJob | None:
    """Returns the job that scores the guard, if there is one. Dev's decoder runs it."""
    if not scoring_of(p).guard_corpus:
        return None
    if (job := headline(p).job).kind != "decoder":
        raise UserError(f"train.guard_corpus: {p.model} writes no transcripts that could be scored")
    return job._replace(dataset="guard")


def without_needless_losses(p: RunParams, jobs: Sequence[ScoringJob]) -> list[ScoringJob]:
    """Drops the evalers that `train.score_loss` turns off: those of tasks that have a decoder."""
    if scoring_of(p).score_loss:
        return list(jobs)
    return [job for job in jobs if job.kind == headline(p, job.task_name or MAIN).job.kind]


def for_each_task(
    p: RunParams, jobs: Sequence[ScoringJob], only: str | None = None
) -> list[ScoringJob]:
    """Returns these jobs for each task that they can score, or for the task `only`."""
    found = [each for job in jobs for each in _copies(p, job, [only] if only else task_names(p))]
    if jobs and not found:
        raise UserError(
            f"--job: {p.model} learns without transcripts, so it has no decoder. Use an evaler."
        )
    return found


def final_tests(p: RunParams) -> list[ScoringJob]:
    """Returns the jobs that give each task's headline for Test."""
    names = [name for name in task_names(p) if name == MAIN or p.other_tasks[name].test]
    return [headline(p, name).job._replace(dataset="test") for name in names]


def _copies(p: RunParams, job: ScoringJob, names: Sequence[str]) -> Iterator[ScoringJob]:
    with_test = [name for name in names if params_of_task(p, name).test]
    # Where no task has a Test set, the first one's job will say so.
    for name in (with_test or names[:1]) if job.dataset == "test" else names:
        own = headline(p, name).job
        if job.kind == "evaler" or own.kind == "decoder":
            yield job._replace(task_name=own.task_name)
