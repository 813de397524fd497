"""Keeps the best checkpoint for good, when a change of data is about to take its title."""

import logging

from asrkit._base.file_io import AnyPath
from asrkit._store.logdir import Logdir
from asrkit._store.scores import read_values, write_values
from asrkit.core import RunParams
from asrkit.runner.score._choice import choose

_log = logging.getLogger(__name__)


def keep_best(p: RunParams, logdir: Logdir, folder: AnyPath) -> None:
    """Names the best checkpoint in `kept.txt` of a job's own folder, so that none deletes it.

    A run with no scores keeps its newest.
    """
    if (step := choose(p, logdir).step) is None:
        step = logdir.best_step()
    if step in logdir.kept_steps() and folder != logdir.train:
        return
    steps = sorted([*_kept_by(folder), step])
    write_values(folder / "kept.txt", {f"ckpt-{each:08d}": each for each in steps})
    _log.warning(
        "the best checkpoint until now is kept for good. As a model, its name is %s",
        logdir.checkpoints.prefix(step),
    )


def former_best(logdir: Logdir, folder: AnyPath) -> list[int]:
    """Returns the step that was best before this job's Dev set changed, if it may still be.

    One from before a new corpus is out of the running.
    """
    new_corpus_at = max(_kept_by(logdir.train), default=0)
    steps = set(_kept_by(folder)).intersection(logdir.checkpoints.steps())
    return sorted(step for step in steps if step > new_corpus_at)[-1:]


def _kept_by(folder: AnyPath) -> list[int]:
    return [int(step) for step in read_values(folder / "kept.txt").values()]
