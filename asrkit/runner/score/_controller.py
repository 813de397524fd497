"""The controller job: names the best checkpoint by its Dev score, and stops a stalled run."""

import logging

from asrkit._store.logdir import Logdir, Scores, read_values, write_values
from asrkit.core import RunParams
from asrkit.runner.score._measures import Headline, headline

_log = logging.getLogger(__name__)


def best_step(logdir: Logdir, p: RunParams) -> int | None:
    """Returns the step of the best checkpoint on Dev, and among equals the latest."""
    costs = _costs(logdir, headline(p))
    candidates = costs.keys() & logdir.checkpoints.steps()
    return min(candidates, key=lambda step: (costs[step], -step), default=None)


def control(p: RunParams, logdir: Logdir) -> None:
    """Brings `best.txt` and `stop.txt` up to date with the Dev scores."""
    if (step := best_step(logdir, p)) is None:
        return
    measure = headline(p)
    scores = read_values(Scores(logdir.path / measure.job.folder).file(step))
    best = {"step": step, measure.name: scores[measure.name]}
    if best != read_values(logdir.best_file):
        write_values(logdir.best_file, best)
    patience, costs = p.train.early_stop_steps, _costs(logdir, measure)
    improved_at = min(costs, key=lambda step: (costs[step], step))
    if patience and max(costs) - improved_at >= patience and not logdir.stop_requested(patience):
        _log.info("Dev %s has not improved since step %d", measure.name, improved_at)
        write_values(logdir.stop_file, {"step": max(costs), "early_stop_steps": patience})


def _costs(logdir: Logdir, measure: Headline) -> dict[int, float]:
    """Returns the Dev scores by step, with a sign that makes the lowest the best."""
    history = Scores(logdir.path / measure.job.folder).history(measure.name)
    return {step: -value if measure.higher_is_better else value for step, value in history.items()}
