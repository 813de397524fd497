"""The controller job: names the best checkpoint by the Dev metric, and stops a stalled run."""

import logging

from asrkit._store.logdir import Logdir, read_values, write_values
from asrkit.core._recipe import RunParams
from asrkit.core._task import headline_of

_log = logging.getLogger(__name__)


def _costs(logdir: Logdir, p: RunParams) -> dict[int, float]:
    history = logdir.dev_decoder.history(headline_of(p.task))
    sign = -1 if p.task.cls.higher_is_better else 1
    return {step: sign * value for step, value in history.items()}


def best_step(logdir: Logdir, p: RunParams) -> int | None:
    """Among equals, the one that has trained longest."""
    costs = _costs(logdir, p)
    candidates = costs.keys() & logdir.checkpoints.steps()
    return min(candidates, key=lambda step: (costs[step], -step), default=None)


def control(p: RunParams, logdir: Logdir) -> None:
    """Brings `best.txt` and `stop.txt` up to date with the Dev scores."""
    headline = headline_of(p.task)
    if (step := best_step(logdir, p)) is None:
        return
    best = {"step": step, headline: read_values(logdir.dev_decoder.file(step))[headline]}
    if best != read_values(logdir.best_file):
        write_values(logdir.best_file, best)

    patience, costs = p.train.early_stop_steps, _costs(logdir, p)
    improved_at = min(costs, key=lambda step: (costs[step], step))
    if patience and max(costs) - improved_at >= patience and not logdir.stop_requested(patience):
        _log.info("Dev %s has not improved since step %d", headline, improved_at)
        write_values(logdir.stop_file, {"step": max(costs), "early_stop_steps": patience})
