"""The controller job: names the best checkpoint by the Dev metric, and stops a stalled run."""

import logging

from asrkit.core import Task
from asrkit.core._recipe import RunParams
from asrkit.runner._logdir import Logdir, read_values, write_values

_log = logging.getLogger(__name__)


def _costs(logdir: Logdir, task: type[Task]) -> dict[int, float]:
    history = logdir.dev_decoder.history(task.headline)
    return {step: -value if task.higher_is_better else value for step, value in history.items()}


def best_step(logdir: Logdir, task: type[Task]) -> int | None:
    """Among equals, the one that has trained longest."""
    costs = _costs(logdir, task)
    candidates = costs.keys() & logdir.checkpoints.steps()
    return min(candidates, key=lambda step: (costs[step], -step), default=None)


def control(p: RunParams, logdir: Logdir) -> None:
    """Brings `best.txt` and `stop.txt` up to date with the Dev scores."""
    task = p.task.cls
    if (step := best_step(logdir, task)) is None:
        return
    best = {"step": step, task.headline: read_values(logdir.dev_decoder.file(step))[task.headline]}
    if best != read_values(logdir.best_file):
        write_values(logdir.best_file, best)

    patience, costs = p.train.early_stop_steps, _costs(logdir, task)
    improved_at = min(costs, key=lambda step: (costs[step], step))
    if patience and max(costs) - improved_at >= patience and not logdir.stop_requested(patience):
        _log.info("Dev %s has not improved since step %d", task.headline, improved_at)
        write_values(logdir.stop_file, {"step": max(costs), "early_stop_steps": patience})
