"""Runs the jobs of one process. With a trainer among them, the others act after each checkpoint."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from asrkit._base.errors import RunError, UserError
from asrkit._store.about import About
from asrkit._store.locks import already_running, has_writer, is_locked, sole_writer
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit._store.multi_task import task_names
from asrkit._store.scores import Scores
from asrkit.core._multi_task import MAIN
from asrkit.corpus import DataOptions, Index, NotPresent
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.cluster._spec import Cluster
from asrkit.runner.config import _choices, _new_corpus, _overrides, _run_params
from asrkit.runner.config._datasets import Datasets
from asrkit.runner.config._experiment import Experiment
from asrkit.runner.config._jobs import Jobs
from asrkit.runner.config._scoring import scoring_of
from asrkit.runner.monitor._report import write_report
from asrkit.runner.score import _measures
from asrkit.runner.score._choice import Objection, choose
from asrkit.runner.score._controller import control
from asrkit.runner.score._kept import keep_best
from asrkit.runner.score._languages import LanguageSwitch
from asrkit.runner.score._pacing import at_most_a_share, with_fitted_batches
from asrkit.runner.score._scorekeeper import Scorekeeper
from asrkit.runner.score._verdict import Verdict
from asrkit.runner.train._device_fit import fits_device
from asrkit.runner.train._roles import Training, open_replicas

_log = logging.getLogger(__name__)

_POLL_SECONDS, _REMOTE_POLL_SECONDS = 1, 3
_SCORING_SHARE = 0.1


class JobProcess:
    """The jobs that one process runs on a logdir."""

    def __init__(
        self,
        experiment: Experiment,
        overrides: Sequence[_overrides.Override],
        jobs: Jobs,
        logdir: Logdir,
        data: DataOptions,
        devices: Devices,
        cluster: Cluster | None,
        task_name: str | None = None,
        allow_new_corpus: bool = False,
    ) -> None:
        """`task_name` keeps the evalers and decoders to one task."""
        self._recipe, self._logdir, self._data = experiment.params, logdir, data
        self._devices, self._cluster = devices, cluster
        self._params_for_scoring = functools.partial(
            _overrides.for_scoring, logdir, experiment.params, overrides
        )
        if jobs.trainer:
            self._p, self._facts = _run_params.for_training(
                experiment, overrides, logdir, data, self._hardware
            )
        else:
            self._p, self._facts = self._params_for_scoring(), None
        self._given_keys = _overrides.keys_in(overrides)
        self._jobs = jobs._replace(
            following=_measures.for_each_task(self._p, jobs.following, task_name),
            once=_measures.for_each_task(self._p, jobs.once, task_name),
        )
        self._drop_needless_jobs()
        self._final_tests = _measures.final_tests(self._p) if jobs.final_test else []
        self._allow_new_corpus = allow_new_corpus
        self._reported: object = None
        self._has_locks = False

    def _drop_needless_jobs(self) -> None:
        """Applies `train.score_loss` to the default jobs, which alone have a final test."""
        if self._jobs.final_test:
            following = _measures.without_needless_losses(self._p, self._jobs.following)
            self._jobs = self._jobs._replace(following=following)

    @functools.cached_property
    def _replicas(self) -> Replicas:
        cluster, folder = self._cluster, self._logdir.train
        if (cluster is None or cluster.leads) and is_locked(folder):
            raise already_running(folder, "trainer")  # Before it can disturb that one's cluster.
        return open_replicas(self._devices, cluster)

    def _hardware(self) -> _choices.Hardware:
        """Returns what trains, which is the same for every process of a run."""
        replicas = self._replicas
        if self._cluster and self._cluster.servers:  # A server cannot see its workers' devices.
            return _choices.Hardware("CPU", 1)
        return _choices.Hardware(replicas.kind, replicas.hosts * replicas.devices)

    def run(self, profiled: range) -> None:
        """Returns when all of the jobs are done."""
        jobs, logdir = self._jobs, self._logdir
        with contextlib.ExitStack() as locks:
            if jobs.trainer:
                self._train(profiled, locks)
            elif logdir.params_file.exists() or not self._other_search():
                self._lock_other_jobs(locks)  # Otherwise its folder depends on the run to come.
            if jobs.controller or jobs.following:
                self._follow(locks)
            self._conclude()
        if jobs.trainer:
            _log.info("The run is in %s", logdir.path)

    def _train(self, profiled: range, locks: contextlib.ExitStack) -> None:
        cluster = self._cluster
        logdir, leads = self._logdir, cluster is None or cluster.leads
        logdir.refuse_foreign_files()
        if logdir.checkpoints.steps():
            _overrides.refuse_changes(logdir, self._p)
        training = Training(self._p, logdir, self._replicas, cluster, profiled, self._given_keys)
        with training.joined():
            has_new_corpus = False
            if cluster is None or leads or cluster.role != "ps":
                allowed = self._allow_new_corpus
                has_new_corpus = _new_corpus.check_training(self._datasets, logdir, allowed)
                self._index_datasets()
            self._lock_other_jobs(locks)
            with sole_writer(logdir.train, "trainer") if leads else contextlib.nullcontext():
                if leads and self._facts:
                    _choices.store(self._facts, logdir)
                if leads and has_new_corpus:
                    keep_best(self._p, logdir, logdir.train)
                for datasets in self._datasets.values() if leads else ():
                    datasets.corpus.store(logdir)
                if leads:
                    main = self._datasets[MAIN]
                    About.of(main.name_of("train"), main.get("train")).save(logdir.about_file)
                training.run(self._training_sets, self._paced_scoring(), self._check_scorers)

    def _paced_scoring(self) -> Callable[[], None]:
        """Returns what the trainer calls after a checkpoint.

        On an accelerator, checkpoints may come faster than Dev is scored, so some are passed over.
        A run that compares each with its start has chosen few enough.
        """
        is_chosen = (
            "train.save_interval_steps" in self._given_keys or scoring_of(self._p).score_start
        )
        if is_chosen or not fits_device(self._p, self._replicas):
            return self._catch_up
        return at_most_a_share(self._catch_up, _SCORING_SHARE)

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
        for job in self._final_tests:
            self._scorekeeper.print_final_test(job)
        if jobs.controller:
            for line in Verdict(self._p, logdir).lines():
                print(line, flush=True)
            self._report()

    @functools.cached_property
    def _datasets(self) -> dict[str, Datasets]:
        return {
            name: Datasets(self._p, self._data, name, self._logdir) for name in task_names(self._p)
        }

    def _training_sets(self) -> dict[str, Index]:
        return {name: datasets.get("train") for name, datasets in self._datasets.items()}

    @functools.cached_property
    def _scorekeeper(self) -> Scorekeeper:
        jobs, logdir, datasets = self._jobs, self._logdir, self._datasets
        apart = set()
        if logdir.checkpoints.steps() and not (jobs.trainer or self._allow_new_corpus):
            for job in jobs.following:
                _new_corpus.check_following(job, datasets, logdir)
            apart = {job.folder for job in jobs.once if _new_corpus.has_other_data(job, datasets)}
            apart -= {job.folder for job in jobs.following}
        p = with_fitted_batches(self._p, logdir, self._devices, self._given_keys)
        return Scorekeeper(p, logdir, datasets, self._other_search(), apart)

    def _other_search(self) -> str:
        if self._jobs.trainer:
            return ""
        return _overrides.other_search(self._logdir, self._recipe, self._p)

    def _index_datasets(self) -> None:
        """Indexes every dataset, so that a fault in one shows now and not after the training."""
        self._training_sets()
        for job in self._jobs.following + self._jobs.once:
            self._datasets[job.task_name or MAIN].get(job.dataset)
        for job in self._final_tests:
            with contextlib.suppress(NotPresent):
                self._datasets[job.task_name or MAIN].get("test")
        if guard := _measures.guard_job(self._p):
            if (steps := self._logdir.checkpoints.steps()) and 0 not in steps:
                raise UserError(
                    f"train.guard_corpus needs the starting model, but {self._logdir.train} has no "
                    "checkpoint of step 0. Set it to None, or choose another --logdir."
                )
            if _measures.headline(self._p).job in self._jobs.following:
                self._datasets[guard.task_name or MAIN].get("guard")

    def _check_scorers(self, model: Model) -> None:
        """Tries the guard's language and a row for each evaler, so that faults show at once."""
        if guard := _measures.guard_job(self._p):
            LanguageSwitch(self._p, self._logdir, model).model_for(guard)
        for job in (each for each in self._jobs.following if each.kind == "evaler"):
            own = model.of_task(name := job.task_name or MAIN)
            own.input.unusable_rows(
                self._datasets[name].get(job.dataset).take(np.arange(1)), own.task
            )

    def _catch_up(self) -> None:
        """Scores the starting model and the newest checkpoint wherever that is still to do."""
        if not (self._jobs.following or self._jobs.controller):
            return  # An asynchronous worker asks each second, and a listing may be a request.
        if steps := self._logdir.checkpoints.steps():
            for job in self._jobs.following:
                self._scorekeeper.catch_up(job, steps)
        if self._jobs.controller:
            control(self._p, self._logdir)
            self._report()

    def _report(self) -> None:
        steps = self._logdir.checkpoints.steps()
        news = (steps, self._logdir.score_files())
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
            decoding = bool(steps) and self._awaits_dev_score(steps[-1])
            if training or decoding or steps != known:
                known, heard_at = steps, time.monotonic()
            if steps:
                if not self._jobs.trainer:
                    self._p = self._params_for_scoring()  # The trainer may have extended the run.
                    self._drop_needless_jobs()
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
            time.sleep(_POLL_SECONDS if isinstance(logdir.path, Path) else _REMOTE_POLL_SECONDS)

    def _awaits_dev_score(self, step: int) -> bool:
        """Returns whether this is a controller, and another process has that score to write.

        The guard's scores count as Dev's.
        """
        job = _measures.headline(self._p).job
        scores = Scores(self._logdir.path / job.folder)
        return (
            self._jobs.controller
            and job not in self._jobs.following
            and has_writer(scores.folder)
            and (
                not scores.file(step).exists()
                or Objection.UNGUARDED in choose(self._p, self._logdir).passed_over.values()
            )
        )
