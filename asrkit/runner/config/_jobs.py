"""The `--job` flag. Nothing here imports TensorFlow."""

import hashlib
import os
import re
from typing import NamedTuple

from asrkit._base.errors import UserError, suggest
from asrkit.runner.cluster._spec import Cluster, find_cluster

DATASETS = ("train", "dev", "test")
_SCORERS = [
    f"{kind}{once}_{dataset}"
    for kind in ("evaler", "decoder")
    for once in ("", "_once")
    for dataset in DATASETS
]


class ScoringJob(NamedTuple):
    """An evaler or a decoder, on one dataset of one task."""

    kind: str  # "evaler" or "decoder"
    dataset: str
    step: int | str = "newest"  # For a job that scores once: a number, "newest" or "best".
    task_name: str | None = None  # One of `other_tasks`. None is the main task.

    @property
    def folder(self) -> str:
        folder = f"{'eval' if self.kind == 'evaler' else 'decoder'}_{self.dataset}"
        return f"{folder}_{self.task_name}" if self.task_name else folder

    def folder_for(self, other_search: str) -> str:
        """Returns `folder`, or a separate one for a search that must not pick the checkpoint."""
        digest = hashlib.sha256(other_search.encode()).hexdigest()[:8]
        return f"{self.folder}-{digest}" if other_search else self.folder


class Jobs(NamedTuple):
    """The jobs of one process."""

    trainer: bool
    controller: bool
    following: list[ScoringJob]  # Score each new checkpoint until training ends.
    once: list[ScoringJob]  # Run after all the others.
    final_test: bool = False  # Decodes Test, if there is one and that has not been done.
    server: bool = False  # The trainer is a parameter server.


def default_jobs(cluster: Cluster | None) -> Jobs:
    """Returns the jobs of a process that has no --job.

    The first worker controls and scores, unless the cluster has an evaluator for that.
    """
    trains = cluster is None or cluster.role != "evaluator"
    if cluster and trains and (cluster.has_evaluator or cluster.role == "ps" or cluster.task):
        return Jobs(True, False, [], [])
    return Jobs(trains, True, [ScoringJob("evaler", "dev"), ScoringJob("decoder", "dev")], [], True)


def parse_jobs(flag: str) -> Jobs:
    """Returns the jobs in a comma-separated list."""
    names = dict.fromkeys(name.strip().lower() for name in flag.split(","))
    others = ("controller", "trainer", "trainer_client", "worker", "ps")
    following, once = list[ScoringJob](), list[ScoringJob]()
    for name in names:
        if name in others:
            continue
        base, at, step = name.partition("@")
        if base not in _SCORERS:
            raise UserError(
                f"--job: there is no job {name!r}. {suggest(base, [*others, *_SCORERS])}"
            )
        kind, *only_once, dataset = base.split("_")
        if at and not (only_once and re.fullmatch("[0-9]+|best", step)):
            raise UserError(
                f"--job: to choose a checkpoint, write {kind}_once_{dataset}@STEP or @best, "
                f"not {name}"
            )
        job = ScoringJob(kind, dataset, int(step) if step.isdigit() else step or "newest")
        (once if only_once else following).append(job)
    if "ps" in names and len(names) > 1:
        raise UserError("--job: ps needs a process of its own")
    trains = bool(names.keys() & others[1:])
    return Jobs(trains, "controller" in names, following, once, server="ps" in names)


def jobs_and_cluster(
    flag: str | None, spec: str | None = None, task: int | None = None, mode: str = "sync"
) -> tuple[Jobs, Cluster | None]:
    """Returns a process's jobs, and the cluster that it trains in.

    A job that does not train may be given the cluster's flags, and has no use for them.
    """
    jobs, cluster = None if flag is None else parse_jobs(flag), None
    if mode in ("sync", "async") and (jobs is None or jobs.trainer):
        cluster = find_cluster(spec, task, jobs is not None and jobs.server, mode, os.environ)
    jobs = jobs or default_jobs(cluster)
    if jobs.trainer and cluster and cluster.role == "evaluator":
        raise UserError(f"TF_CONFIG makes this process an evaluator, but --job is {flag}")
    return jobs, cluster if jobs.trainer else None
