"""Runs a process's evalers and decoders on the logdir's checkpoints, and says what they found."""

import functools
import logging
from collections.abc import Mapping

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._store.checkpoints import Damaged
from asrkit._store.logdir import Logdir, Scores, read_values, write_values
from asrkit._store.model import Model
from asrkit.core._recipe import RunParams
from asrkit.core._task import headline_of
from asrkit.corpus._dataset import NotPresent
from asrkit.runner.config._datasets import Datasets
from asrkit.runner.config._jobs import ScoringJob
from asrkit.runner.score._scorers import Decoder, Evaler, Scorer

_log = logging.getLogger(__name__)


class Scorekeeper:
    def __init__(self, p: RunParams, logdir: Logdir, datasets: Datasets, other_search: str) -> None:
        self._other_search = other_search
        self._p, self._logdir, self._datasets = p, logdir, datasets
        self._opened: dict[str, Scores] = {}
        self._scorers: dict[str, Scorer] = {}
        self._loaded_step: int | None = None
        self._warned: set[str] = set()

    def catch_up(self, job: ScoringJob, step: int) -> None:
        """A checkpoint that cannot be read is tried again next time, in case it is written anew."""
        scores, checkpoints = self._scores(job), self._logdir.checkpoints
        if scores.file(step).exists():
            return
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
        """Or the newest, if this job skipped the best."""
        best = self._logdir.best_step()
        self._print(
            job, best if self._scores(job).file(best).exists() else self._logdir.newest_step()
        )

    def print_once(self, job: ScoringJob) -> None:
        step = self._load(self._resolve(job.step), or_another=isinstance(job.step, str))
        self._score(job, step)
        self._print(job, step)

    def print_final_test(self) -> None:
        try:
            self._print(ScoringJob("decoder", "test"), self._logdir.best_step())
        except NotPresent as absence:
            _log.info("No test set was scored: %s", absence.fact)

    def _print(self, job: ScoringJob, step: int) -> None:
        if not (values := read_values(self._scores(job).file(step))):
            values = self._score(job, step := self._load(step, or_another=True))
        print(self._describe(job, step, values), flush=True)

    @functools.cached_property
    def _model(self) -> Model:
        """Not the trainer's: scores come from what a checkpoint holds."""
        return Model.of(self._p, self._logdir.assets(), self._logdir.control)

    def _scores(self, job: ScoringJob) -> Scores:
        if job.folder not in self._opened:
            digest = self._datasets.get(job.dataset).digest()
            folder = self._logdir.path / job.folder_for(self._other_search)
            self._opened[job.folder] = Scores(folder).of_corpus(digest)
            if self._other_search:
                file_io.write_text(folder / "search.txt", self._other_search)
                _log.info("The scores of this search go to %s", folder)
        return self._opened[job.folder]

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
        if job.folder not in self._scorers:
            kind = Evaler if job.kind == "evaler" else Decoder
            corpus = self._datasets.get(job.dataset)
            self._scorers[job.folder] = kind(self._model, corpus, self._scores(job))
        return self._scorers[job.folder].score(self._load(step))

    def _load(self, step: int, or_another: bool = False) -> int:
        if self._loaded_step != step:
            self._loaded_step = self._model.load(self._logdir, step, or_another)
        return self._loaded_step

    def _describe(self, job: ScoringJob, step: int, values: Mapping[str, float]) -> str:
        headline, style = headline_of(self._p.task), ".2%"
        if job.kind == "evaler":
            headline, style = "loss", ".4g"
        label = headline.upper() if len(headline) <= 3 else headline  # An acronym, like WER.
        figures = [
            f"{name.replace(headline, label, 1)} {value:{style}}"
            for name, value in values.items()
            if name.partition("/")[0] == headline
        ]
        subsets = ", ".join(sorted(self._datasets.get(job.dataset).subsets.coded()[0]))
        unusable = f", {values['unusable_samples']} unusable" if values["unusable_samples"] else ""
        return (
            f"{job.dataset.title()} at step {step}: {', '.join(figures) or 'no ' + headline} "
            f"({values['total_samples']} utterances of {subsets}{unusable})"
        )
