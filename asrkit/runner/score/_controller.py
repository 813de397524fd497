"""The controller job: names the best checkpoint by its Dev score, and stops a stalled run."""

import logging

from asrkit._store.logdir import Logdir
from asrkit._store.scores import read_values, write_values
from asrkit.core import RunParams
from asrkit.runner.score._choice import choose, dev_costs, dev_set

_log = logging.getLogger(__name__)


def control(p: RunParams, logdir: Logdir) -> None:
    """Brings `best.txt` and `stop.txt` up to date with the Dev scores."""
    step, dev = choose(p, logdir).step, dev_set(p, logdir)
    if step is None or step not in dev.history:  # Its scores may just have been set aside.
        return
    best = {"step": step, dev.measure: dev.history[step]}
    if best != read_values(logdir.best_file):
        write_values(logdir.best_file, best)
    patience, costs = p.train.early_stop_steps, dev_costs(p, dev)
    improved_at = min(costs, key=lambda step: (costs[step], step))
    if patience and max(costs) - improved_at >= patience and not logdir.stop_requested(patience):
        _log.info("Dev %s has not improved since step %d", dev.measure, improved_at)
        write_values(logdir.stop_file, {"step": max(costs), "early_stop_steps": patience})
