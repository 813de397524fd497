"""Runs the jobs of one process. With a trainer among them, the others act after each checkpoint."""

import contextlib
import functools
import logging
import time
from collections.abc import Sequence

from asrkit._base import file_io
from asrkit._base.errors import RunError
from asrkit._store.locks import has_writer, is_locked, refusal, sole_writer
from asrkit._store.logdir import Logdir
from asrkit.core._recipe import RunParams
from asrkit.corpus._dataset import Data, NotPresent
from asrkit.runner.cluster._devices import Devices
from asrkit.runner.cluster._spec import Cluster
from asrkit.runner.config import _choices, _overrides
from asrkit.runner.config._datasets import Datasets
from asrkit.runner.config._jobs import Jobs, ScoringJob
from asrkit.runner.monitor._report import write_report
from asrkit.runner.score._controller import control
from asrkit.runner.score._scorekeeper import Scorekeeper
from asrkit.runner.train._roles import Training

_log = logging.getLogger(__name__)

_POLL_SECONDS = 1


class Run:
    def __init__(
        self,
        recipe: RunParams,
        overrides: Sequence[_overrides.Override],
        jobs: Jobs,
        logdir: Logdir,
        data: Data,
    ) -> None:
        self._recipe, self._jobs, self._logdir, self._data = recipe, jobs, logdir, data
        self._params_for_scoring = functools.partial(
            _overrides.for_scoring, logdir, recipe, overrides
        )
        self._facts = None
        if not jobs.trainer:
            self._p = self._params_for_scoring()
        elif _choices.chosen_keys(recipe.model):
            self._facts = _choices.stored(logdir) or _choices.measure(recipe, overrides, data)
            self._p = _choices.fitted(recipe, overrides, self._facts)
        else:
            self._p = _overrides.overridden(recipe, overrides)
        self._reported: object = None
        self._has_locks = False

    def run(self, devices: Devices, cluster: Cluster | None, profiled: range) -> None:
        jobs, logdir = self._jobs, self._logdir
        with contextlib.ExitStack() as locks:
            if jobs.trainer:
                self._train(devices, cluster, profiled, locks)
            elif logdir.params_file.exists() or not self._other_search():
                self._lock_other_jobs(locks)  # Otherwise its folder depends on the run to come.
            if jobs.controller or jobs.following:
                self._follow(locks)
            self._conclude()
        if jobs.trainer:
            _log.info("The run is in %s", logdir.path)

    def _train(
        self,
        devices: Devices,
        cluster: Cluster | None,
        profiled: range,
        locks: contextlib.ExitStack,
    ) -> None:
        logdir, leads = self._logdir, cluster is None or cluster.leads
        if logdir.checkpoints.steps():
            _overrides.refuse_changes(logdir, self._p, _overrides.free_on_resume(self._p))
        if leads and is_locked(logdir.train):  # Before it can disturb that one's cluster.
            raise refusal(logdir.train, "trainer")
        training = Training(self._p, logdir, devices, cluster, profiled)
        with training.joined():
            if cluster is None or leads or cluster.role != "ps":
                self._index_datasets()
            self._lock_other_jobs(locks)
            with sole_writer(logdir.train, "trainer") if leads else contextlib.nullcontext():
                if leads and self._facts:
                    _choices.store(self._facts, logdir)
                training.run(lambda: self._datasets.get("train"), self._catch_up)

    def _lock_other_jobs(self, locks: contextlib.ExitStack) -> None:
        self._has_locks = True
        if self._jobs.controller:
            locks.enter_context(sole_writer(self._logdir.control, "controller"))
        for job in self._jobs.following:
            folder = self._logdir.path / job.folder_for(self._other_search())
            locks.enter_context(sole_writer(folder, f"{job.kind}_{job.dataset}"))

    def _conclude(self) -> None:
        jobs, logdir = self._jobs, self._logdir
        if jobs.controller and logdir.best_file.exists():
            _log.info(
                "Training is over. The best checkpoint is that of step %d.", logdir.best_step()
            )
        for job in jobs.following:
            self._scorekeeper.print_best(job)
        for job in jobs.once:
            self._scorekeeper.print_once(job)
        if jobs.final_test:
            self._scorekeeper.print_final_test()
        if jobs.controller:
            self._report()

    @functools.cached_property
    def _datasets(self) -> Datasets:
        return Datasets(self._p, self._data)

    @functools.cached_property
    def _scorekeeper(self) -> Scorekeeper:
        return Scorekeeper(self._p, self._logdir, self._datasets, self._other_search())

    def _other_search(self) -> str:
        if self._jobs.trainer:
            return ""
        return _overrides.other_search(self._logdir, self._recipe, self._p)

    def _index_datasets(self) -> None:
        """So that a fault in a dataset shows now, and not after the training."""
        for name in ["train", *(job.dataset for job in self._jobs.following + self._jobs.once)]:
            self._datasets.get(name)
        if self._jobs.final_test:
            with contextlib.suppress(NotPresent):
                self._datasets.get("test")

    def _catch_up(self) -> None:
        """Scores the newest checkpoint wherever that is still to do."""
        for step in self._logdir.checkpoints.steps()[-1:]:
            for job in self._jobs.following:
                self._scorekeeper.catch_up(job, step)
        if self._jobs.controller:
            control(self._p, self._logdir)
            self._report()

    def _report(self) -> None:
        steps = self._logdir.checkpoints.steps()
        news = (steps, file_io.matches(self._logdir.path, "*/score-*.txt"))
        if steps and news != self._reported:
            self._reported = news
            write_report(self._p, self._logdir, newest=steps[-1])

    def _follow(self, locks: contextlib.ExitStack) -> None:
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
                if not self._has_locks:
                    self._lock_other_jobs(locks)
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
