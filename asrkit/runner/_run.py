"""Runs the jobs of one process. With a trainer among them, the others act after each checkpoint."""

import contextlib
import functools
import logging
import time
from collections.abc import Mapping, Sequence

from asrkit import _files
from asrkit._errors import RunError, UserError
from asrkit.core._recipe import RunParams
from asrkit.corpus._dataset import Data, NotPresent
from asrkit.runner import _choices, _settings
from asrkit.runner._checkpoints import Damaged
from asrkit.runner._cluster import Cluster
from asrkit.runner._controller import control
from asrkit.runner._datasets import Datasets
from asrkit.runner._devices import Devices
from asrkit.runner._jobs import Jobs, ScoringJob
from asrkit.runner._locks import has_writer, is_locked, refusal, sole_writer
from asrkit.runner._logdir import Logdir, Scores, read_values, write_values
from asrkit.runner._model import Model
from asrkit.runner._report import write_report
from asrkit.runner._scorers import Decoder, Evaler, Scorer
from asrkit.runner._training import Training

_log = logging.getLogger(__name__)

_POLL_SECONDS = 1


class Run:
    def __init__(
        self,
        recipe: RunParams,
        overrides: Sequence[_settings.Override],
        jobs: Jobs,
        logdir: Logdir,
        data: Data,
    ) -> None:
        self._jobs, self._logdir, self._data = jobs, logdir, data
        self._params_for_scoring = functools.partial(
            _settings.for_scoring, logdir, recipe, overrides
        )
        self._facts = None
        if not jobs.trainer:
            self._p = self._params_for_scoring()
        elif _choices.chosen_keys(recipe.model):
            self._facts = _choices.stored(logdir) or _choices.measure(recipe, overrides, data)
            self._p = _choices.fitted(recipe, overrides, self._facts)
        else:
            self._p = _settings.overridden(recipe, overrides)
        self._opened: dict[str, Scores] = {}
        self._scorers: dict[str, Scorer] = {}
        self._loaded_step: int | None = None
        self._warned: set[str] = set()
        self._reported: object = None

    def run(self, devices: Devices, cluster: Cluster | None) -> None:
        jobs, logdir = self._jobs, self._logdir
        with contextlib.ExitStack() as locks:
            if jobs.trainer:
                self._train(devices, cluster, locks)
            else:
                self._lock_other_jobs(locks)
            if jobs.controller or jobs.following:
                self._follow()
            self._conclude()
        if jobs.trainer:
            _log.info("The run is in %s", logdir.path)

    def _train(
        self, devices: Devices, cluster: Cluster | None, locks: contextlib.ExitStack
    ) -> None:
        logdir, leads = self._logdir, cluster is None or cluster.leads
        if logdir.checkpoints.steps():
            _settings.refuse_changes(logdir, self._p, _settings.FREE_ON_RESUME)
        if leads and is_locked(logdir.train):  # Before it can disturb that one's cluster.
            raise refusal(logdir.train, "trainer")
        training = Training(self._p, logdir, devices, cluster)
        with training.joined():
            if cluster is None or leads or cluster.role == "worker":
                self._index_datasets()
            self._lock_other_jobs(locks)
            with sole_writer(logdir.train, "trainer") if leads else contextlib.nullcontext():
                if leads and self._facts:
                    _choices.store(self._facts, logdir)
                training.run(lambda: self._datasets.get("train"), self._catch_up)

    def _lock_other_jobs(self, locks: contextlib.ExitStack) -> None:
        if self._jobs.controller:
            locks.enter_context(sole_writer(self._logdir.control, "controller"))
        for job in self._jobs.following:
            folder = self._logdir.path / job.folder
            locks.enter_context(sole_writer(folder, f"{job.kind}_{job.dataset}"))

    def _conclude(self) -> None:
        jobs, logdir = self._jobs, self._logdir
        if jobs.controller and logdir.best_file.exists():
            _log.info(
                "Training is over. The best checkpoint is that of step %d.", logdir.best_step()
            )
        for job in jobs.following:
            best = logdir.best_step()
            self._print(
                job, best if self._scores(job).file(best).exists() else logdir.newest_step()
            )
        for job in jobs.once:
            step = self._load(self._resolve(job.step), or_another=isinstance(job.step, str))
            self._score(job, step)
            self._print(job, step)
        if jobs.final_test:
            self._final_test()
        if jobs.controller:
            self._report()

    @functools.cached_property
    def _datasets(self) -> Datasets:
        return Datasets(self._p, self._data)

    @functools.cached_property
    def _model(self) -> Model:
        """Not the trainer's: scores come from what a checkpoint holds."""
        return Model.of(self._logdir, self._p)

    def _scores(self, job: ScoringJob) -> Scores:
        if job.folder not in self._opened:
            digest = self._datasets.get(job.dataset).digest()
            self._opened[job.folder] = Scores(self._logdir.path / job.folder).of_corpus(digest)
        return self._opened[job.folder]

    def _index_datasets(self) -> None:
        """So that a fault in a dataset shows now, and not after the training."""
        for name in ["train", *(job.dataset for job in self._jobs.following + self._jobs.once)]:
            self._datasets.get(name)
        if self._jobs.final_test:
            with contextlib.suppress(NotPresent):
                self._datasets.get("test")

    def _catch_up(self) -> None:
        """Scores the newest checkpoint wherever that is still to do."""
        if not (steps := self._logdir.checkpoints.steps()):
            return
        step = steps[-1]
        for job in self._jobs.following:
            scores = self._scores(job)
            if not scores.file(step).exists():
                write_values(scores.claim_file, {"step": step})
                try:
                    _log.info("%s", self._describe(job, step, self._score(job, step)))
                except Damaged as fault:
                    self._pass_over(step, fault)
                write_values(scores.claim_file, {})
        if self._jobs.controller:
            control(self._p, self._logdir)
            self._report()

    def _pass_over(self, step: int, fault: Damaged) -> None:
        """It is tried again while it is the newest, in case the trainer writes it anew."""
        gone = step not in self._logdir.checkpoints.steps()
        message = (
            f"{self._logdir.checkpoints.prefix(step)} has been deleted" if gone else str(fault)
        )
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("%s, so it is not scored", message)

    def _report(self) -> None:
        logdir = self._logdir
        news = (logdir.checkpoints.steps(), _files.matches(logdir.path, "*/score-*.txt"))
        if news != self._reported:
            self._reported = news
            write_report(self._p, logdir)

    def _follow(self) -> None:
        """Acts on new checkpoints and scores until training is over and all is scored."""
        logdir, known, heard_at = self._logdir, list[int](), time.monotonic()
        if not logdir.checkpoints.steps():
            _log.info("Waiting for a checkpoint in %s", logdir.train)
        while True:
            # Read in this order, so that nothing is written between the last look and the end.
            training = has_writer(logdir.train)
            steps = logdir.checkpoints.steps()
            decoding = bool(steps) and self._awaits_dev_decoder(steps[-1])
            if training or decoding or steps != known:
                known, heard_at = steps, time.monotonic()
            if steps:
                if not self._jobs.trainer:
                    self._p = self._params_for_scoring()  # The trainer may have extended the run.
                self._catch_up()
                p = self._p.train
                stopped = logdir.stop_requested(p.early_stop_steps) and not training
                if (steps[-1] >= p.max_steps or stopped) and not decoding:
                    return
            if not training and time.monotonic() - heard_at > self._p.train.wait_seconds:
                raise RunError(
                    f"no trainer has run on {logdir.path} for {self._p.train.wait_seconds:g} s "
                    "(train.wait_seconds), and the run is not finished"
                )
            time.sleep(_POLL_SECONDS)

    def _awaits_dev_decoder(self, step: int) -> bool:
        """Whether this is a controller, and a decoder elsewhere has that score still to write."""
        decoder = self._logdir.dev_decoder
        return (
            self._jobs.controller
            and ScoringJob("decoder", "dev") not in self._jobs.following
            and has_writer(decoder.folder)
            and not decoder.file(step).exists()
        )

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

    def _final_test(self) -> None:
        job, step = ScoringJob("decoder", "test"), self._logdir.best_step()
        try:
            if not self._scores(job).file(step).exists():
                self._score(job, step := self._load(step, or_another=True))
            self._print(job, step)
        except NotPresent as absence:
            _log.info("No test set was scored: %s", absence.fact)

    def _print(self, job: ScoringJob, step: int) -> None:
        values = read_values(self._scores(job).file(step)) or self._score(job, step)
        print(self._describe(job, step, values), flush=True)

    def _describe(self, job: ScoringJob, step: int, values: Mapping[str, float]) -> str:
        headline, style = self._p.task.cls._headline(self._p.task), ".2%"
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
