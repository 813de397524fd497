"""Settles the Params that a trainer works with, for a new run or one that resumes."""

import logging
from collections.abc import Callable, Sequence

from asrkit._base.errors import UserError
from asrkit._store.logdir import Logdir
from asrkit.core import RunParams
from asrkit.corpus import DataOptions
from asrkit.runner.config import _choices
from asrkit.runner.config._experiment import Experiment
from asrkit.runner.config._inheritance import with_inherited
from asrkit.runner.config._overrides import Override, overridden

_log = logging.getLogger(__name__)


def for_training(
    experiment: Experiment,
    overrides: Sequence[Override],
    logdir: Logdir,
    data: DataOptions,
    hardware: Callable[[], _choices.Hardware],
) -> tuple[RunParams, _choices.Facts | None]:
    """Returns the Params, and the facts of the corpus if they were built from those.

    A run of a built-in recipe goes on from its stored Params, since the recipe's defaults may have
    changed. A user's recipe is built again, so that an edit to it shows as a difference.
    """
    stored = logdir.params() if logdir.checkpoints.steps() else None
    if stored and experiment.is_built_in and stored.model == experiment.params.model:
        return overridden(stored, overrides), None
    if not experiment.tunes:  # Such a recipe's keys follow from its base, so it comes later.
        overrides = with_inherited(experiment.params, overrides, stored)
    if not experiment.adapt:
        return overridden(experiment.params, overrides), None
    facts = _choices.stored(logdir) or _choices.measure(experiment, overrides, data, hardware)
    p = _choices.adapted(experiment, overrides, facts, stored)
    if not stored:
        _choices.tell_length(experiment, p, facts)
    return p, facts


def for_inspection(
    experiment: Experiment,
    overrides: Sequence[Override],
    data: DataOptions,
    hardware: Callable[[], _choices.Hardware],
) -> RunParams:
    """Returns a new run's Params, as far as they can be told without its corpus or its start."""
    try:
        if not experiment.tunes:
            overrides = with_inherited(experiment.params, overrides, None)
    except UserError as error:
        _log.warning("the keys that follow from the starting point are left None: %s", error)
    if not experiment.adapt:
        return overridden(experiment.params, overrides)
    try:
        facts = _choices.measure(experiment, overrides, data, hardware)
    except UserError as error:
        p = overridden(experiment.params, overrides)
        _log.warning("these are the choices for 100 hours, since %s", error)
        return p
    p = _choices.adapted(experiment, overrides, facts)
    _choices.tell_length(experiment, p, facts)
    return p
