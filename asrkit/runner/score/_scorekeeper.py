"""Runs a process's evalers and decoders on the logdir's checkpoints, and says what they found."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit._scoring.rates import RATES, leading_rate
from asrkit._store.about import About
from asrkit._store.checkpoints import Damaged
from asrkit._store.logdir import Logdir
from asrkit._store.scores import Scores, read_values, write_values
from asrkit.core import RunParams
from asrkit.core._multi_task import MAIN
from asrkit.corpus import Index, NotPresent
from asrkit.runner.config._datasets import Datasets
from asrkit.runner.config._jobs import ScoringJob
from asrkit.runner.config._scoring import scoring_of
from asrkit.runner.score._checkpoint_model import CheckpointModel
from asrkit.runner.score._choice import Objection, choose
from asrkit.runner.score._kept import former_best, keep_best
from asrkit.runner.score._languages import LanguageSwitch, language_for
from asrkit.runner.score._measures import Headline, guard_job, headline
from asrkit.runner.score._scorers import Decoder, Evaler, Scorer

_log = logging.getLogger(__name__)


class Scorekeeper:
    """Keeps one model, and a scorer for each job, and loads checkpoints into it as needed."""

    def __init__(
        self,
        p: RunParams,
        logdir: Logdir,
        datasets: Mapping[str, Datasets],
        other_search: str,
        on_other_data: Collection[str] = (),
    ) -> None:
        """`datasets` is by task. `other_search` has the keys that differ from the run's search.

        The jobs whose usual folders are in `on_other_data` leave those alone, and get their own.
        """
        self._other_search, self._on_other_data = other_search, on_other_data
        self._former_best: dict[str, list[int]] = {}  # By folder, until it is scored again.
        self._p, self._logdir, self._datasets = p, logdir, datasets
        self._opened: dict[str, Scores] = {}
        self._abouts: dict[str, About] = {}
        self._scorers: dict[str, Scorer] = {}
        self._checkpoint = CheckpointModel(p, logdir)
        self._warned: set[str] = set()

    def catch_up(self, job: ScoringJob, steps: Sequence[int]) -> None:
        """Scores the starting model and the newest of these checkpoints, unless that is done.

        Dev's decoder then scores the guard, at each step that only waits for it to be the best.
        """
        is_usual = self._scores(job).folder.name == headline(self._p).job.folder
        guard, start = guard_job(self._p) if is_usual else None, [0] * (steps[0] == 0)
        # The former best is scored again, so that it competes with the later ones.
        for step in [*start, *self._former_best.pop(job.folder, ()), steps[-1]]:
            self._score_if_new(job, step)
            if guard and step == 0:
                self._score_if_new(guard, step)
        tried: set[int] = set()
        while guard and (waiting := [x for x in self._unguarded() if x not in tried]):
            tried.add(waiting[0])
            self._score_if_new(guard, waiting[0])

    def _unguarded(self) -> list[int]:
        return choose(self._p, self._logdir).steps_with(Objection.UNGUARDED)

    def _score_if_new(self, job: ScoringJob, step: int) -> None:
        """A checkpoint that cannot be read is tried next time."""
        scores, checkpoints = self._scores(job), self._logdir.checkpoints
        if scores.file(step).exists():
            return
        if step == 0:
            _log.info("Scoring the starting model on %s", job.dataset.title())
        write_values(scores.claim_file, {"step": step})
        try:
            _log.info("%s", self._describe(job, step, self._score(job, step)))
        except Damaged as fault:
            deleted = f"{checkpoints.prefix(step)} has been deleted"
            if (
                cause := str(fault) if step in checkpoints.steps() else deleted
            ) not in self._warned:
                self._warned.add(cause)
                _log.warning("%s, so it is not scored", cause)
        write_values(scores.claim_file, {})

    def print_best(self, job: ScoringJob) -> None:
        """Prints a job's score of the best checkpoint, or of the newest if it skipped that one."""
        best = self._logdir.best_step()
        self._print(
            job, best if self._scores(job).file(best).exists() else self._logdir.newest_step()
        )

    def print_once(self, job: ScoringJob) -> None:
        """Scores the checkpoint that a job names, even if that was done before, and prints it."""
        step = self._load(self._resolve(job.step), or_another=isinstance(job.step, str))
        self._score(job, step)
        self._print(job, step)

    def print_final_test(self, job: ScoringJob) -> None:
        """Prints the best checkpoint's Test score, and computes it first if need be.

        Before it comes the starting model's, if that was saved.
        """
        try:
            if self._logdir.best_step() and 0 in self._logdir.checkpoints.steps():
                self._score_if_new(job, 0)
            self._print(job, self._logdir.best_step())
        except NotPresent as absence:
            _log.info("No test set was scored: %s", absence.fact)

    def _print(self, job: ScoringJob, step: int) -> None:
        if not (values := read_values(self._scores(job).file(step))):
            values = self._score(job, step := self._load(step, or_another=True))
        print(self._describe(job, step, values), flush=True)

    @functools.cached_property
    def _languages(self) -> LanguageSwitch:
        return LanguageSwitch(self._p, self._logdir, self._checkpoint.model)

    def _corpus(self, job: ScoringJob) -> Index:
        return self._datasets[job.task_name or MAIN].get(job.dataset)

    def _scores(self, job: ScoringJob) -> Scores:
        if job.folder not in self._opened:
            digest = self._corpus(job).digest()
            if job.dataset == "guard" and (language := language_for(self._p, job)):
                digest = hashlib.sha256(f"{digest} {language}".encode()).hexdigest()
            other_data = digest if job.folder in self._on_other_data else ""
            folder = self._logdir.path / job.folder_for(self._other_search + other_data)
            if folder.name == headline(self._p).job.folder:
                if Scores(folder).digest() not in (None, digest):
                    keep_best(self._p, self._logdir, folder)
                self._former_best[job.folder] = former_best(self._logdir, folder)
            self._opened[job.folder] = Scores(folder).of_corpus(digest)
            if job.kind == "decoder":
                self._describe_set(job)
            if self._other_search:
                file_io.write_text(folder / "search.txt", self._other_search)
                _log.info("The scores of this search go to %s", folder)
            if other_data:
                name = job.dataset.title()
                _log.warning("this is not the run's %s set, so its scores go to %s", name, folder)
        return self._opened[job.folder]

    def _describe_set(self, job: ScoringJob) -> None:
        """Writes a decoder's `about.json`. Train's has no rows, since they may be millions."""
        task_name, corpus = job.task_name or MAIN, self._corpus(job)
        measure = headline(self._p, task_name)
        fits_script = job.dataset == "guard" and measure.name in RATES
        about = dataclasses.replace(
            About.of(self._datasets[task_name].name_of(job.dataset), corpus),
            measure=leading_rate(list(corpus.texts)) if fits_script else measure.name,
            higher_is_better=measure.higher_is_better,
            is_normalized=scoring_of(self._p).score_normalized,
            language=language_for(self._p, job),
        )
        self._abouts[job.folder] = about
        whole = about if job.dataset == "train" else about.with_rows(corpus)
        whole.save(self._opened[job.folder].about_file)

    def _resolve(self, step: int | str) -> int:
        newest, steps = self._logdir.newest_step(), self._logdir.checkpoints.steps()
        if isinstance(step, str):
            return self._logdir.best_step() if step == "best" else newest
        if step not in steps:
            raise UserError(
                f"--job: there is no checkpoint of step {step} in {self._logdir.train}. "
                f"There are: {', '.join(map(str, steps))}."
            )
        return step

    def _score(self, job: ScoringJob, step: int) -> dict[str, float]:
        model = self._languages.model_for(job)
        if job.folder not in self._scorers:
            parts = (model, self._corpus(job), self._scores(job))
            self._scorers[job.folder] = (
                Decoder(*parts, self._abouts[job.folder])
                if job.kind == "decoder"
                else Evaler(*parts)
            )
        with user_code(f"step {step} was being scored on {job.dataset.title()}"):
            return self._scorers[job.folder].score(model, self._load(step))

    def _load(self, step: int, or_another: bool = False) -> int:
        return self._checkpoint.load(step, or_another)

    def _describe(self, job: ScoringJob, step: int, values: Mapping[str, float]) -> str:
        shown = headline(self._p, job.task_name or MAIN)
        if shown.job.kind != job.kind:
            shown = Headline("loss", False, job)
        elif about := self._abouts.get(job.folder):
            shown = shown._replace(name=about.measure)
        figures = [
            f"{name.replace(shown.name, shown.label, 1)} {value:{shown.style}}"
            for name, value in values.items()
            if name.partition("/")[0] == shown.name
        ] or [f"no {shown.name}"]
        if (false_accepts := values.get("false_accepts_an_hour")) is not None:
            figures.append(
                f"{values['misses']:.1%} missed, {false_accepts:.1f} false accepts an hour"
            )
        of_task = f" of {job.task_name}" if job.task_name else ""
        subsets = ", ".join(sorted(self._corpus(job).subsets.coded()[0]))
        unusable = f", {values['unusable_samples']} unusable" if values["unusable_samples"] else ""
        return (
            f"{job.dataset.title()}{of_task} at step {step}: {', '.join(figures)} "
            f"({values['total_samples']} utterances of {subsets}{unusable})"
        )
