"""Starts a process's jobs, for the `trainer` command and for `asrkit.train`."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asrkit import registry
from asrkit._base import tf_import, xla_cache
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._base.log import LOG, showing_log
from asrkit.corpus import DataOptions
from asrkit.runner._run import Run
from asrkit.runner.cluster._spec import Cluster
from asrkit.runner.config._jobs import Jobs, jobs_and_cluster

_log = logging.getLogger(__name__)


class DeviceChoice(NamedTuple):
    """The values of `trainer`'s flags for devices."""

    run_locally: str | None = None
    worker_gpus: int | None = None
    worker_cpus: int | None = None
    tpu: str | None = None

    def for_jobs(self, jobs: Jobs, cluster: Cluster | None) -> "DeviceChoice":
        """Returns what these jobs use: a server needs a CPU, and scoring one device but no TPU."""
        if cluster and cluster.role == "ps":
            return DeviceChoice("cpu")
        return self if jobs.trainer else self._replace(worker_cpus=self.worker_cpus and 1, tpu=None)


def default_data_dir() -> str:
    return os.environ.get("ASRKIT_DATA") or "data"


def default_logdir(model: str) -> Path:
    return Path("runs", model.removeprefix("__main__.") or "model")


def train(
    recipe: Any,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    logdir: str | os.PathLike[str] | None = None,
    overrides: str | Mapping[str, Any] | None = None,
    job: str | None = None,
    allow_shell_commands: bool = False,
    run_locally: str | None = None,
    worker_gpus: int | None = None,
    worker_cpus: int | None = None,
    tpu: str | None = None,
    allow_new_corpus: bool = False,
) -> Run:
    """Does what the `trainer` command does, resuming if need be, and returns the run.

    `recipe` is a recipe's name, a `Recipe` class or instance, or a whole tree of Params.
    `overrides` is text as for --model_params_override, or a dict of dotted keys and their values.
    The other arguments are `trainer`'s flags of the same names.
    """
    jobs, cluster = jobs_and_cluster(job)
    if cluster and cluster.is_local:
        raise UserError(
            "TF_CONFIG or SLURM describes a cluster on this machine alone. Start it with the "
            "`trainer` command, which keeps its ports off the network."
        )
    if run_locally not in (None, "cpu", "gpu"):
        raise UserError(f"run_locally must be 'cpu' or 'gpu', but is {run_locally!r}")
    devices = DeviceChoice(run_locally, worker_gpus, worker_cpus, tpu)
    data = DataOptions(os.fspath(data_dir or default_data_dir()), allow_shell_commands)
    xla_cache.switch_on()
    tf_import.start_quietly()
    from asrkit.runner.config._overrides import overrides_of

    given = overrides_of(overrides)
    # A program that has set up the logger `asrkit` keeps its own arrangement.
    with contextlib.nullcontext() if LOG.handlers or LOG.level else showing_log():
        where = None if logdir is None else as_path(logdir)
        settings = (given, jobs, cluster, devices, data, where)
        return Run(str(run_jobs(recipe, *settings, allow_new_corpus=allow_new_corpus)))


def run_jobs(
    recipe: Any,
    overrides: Sequence[Any],
    jobs: Jobs,
    cluster: Cluster | None,
    choice: DeviceChoice,
    data: DataOptions,
    logdir: AnyPath | None,
    profiled: range = range(0),
    task_name: str | None = None,
    allow_new_corpus: bool = False,
) -> AnyPath:
    """Runs the jobs to their end, and returns the logdir. TensorFlow is imported already."""
    from asrkit._store.logdir import Logdir
    from asrkit.runner._process import JobProcess
    from asrkit.runner.cluster._devices import choose_devices
    from asrkit.runner.config._experiment import experiment_of

    # Before a recipe can run any op.
    devices = choose_devices(*choice.for_jobs(jobs, cluster), cluster)
    experiment = experiment_of(recipe)
    registry.import_built_in_recipes()
    logdir = logdir or default_logdir(experiment.params.model)
    role = f", as {cluster.describe()}" if cluster else ""
    _log.info("Running %s on %s%s", experiment.params.model, devices.description, role)
    process = JobProcess(
        experiment,
        overrides,
        jobs,
        Logdir(logdir),
        data,
        devices,
        cluster,
        task_name,
        allow_new_corpus,
    )
    process.run(profiled)
    return logdir
