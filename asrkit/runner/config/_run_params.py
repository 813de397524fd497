"""Settles the Params that a trainer works with, for a new run or one that resumes."""

import contextlib
import logging
from collections.abc import Sequence

from asrkit._base.errors import UserError
from asrkit._pretrained.find import find_source
from asrkit._store.logdir import Logdir
from asrkit.core import RunParams
from asrkit.corpus import CorpusFacts, DataOptions
from asrkit.hyperparams._tree import key_texts, keys_with_role
from asrkit.runner.config import _choices
from asrkit.runner.config._experiment import Experiment
from asrkit.runner.config._overrides import Override, overridden

_log = logging.getLogger(__name__)


def for_training(
    experiment: Experiment, overrides: Sequence[Override], logdir: Logdir, data: DataOptions
) -> tuple[RunParams, CorpusFacts | None]:
    """Returns the Params, and the facts of the corpus if they were built from those.

    A run of a built-in recipe goes on from its stored Params, since the recipe's defaults may have
    changed. A user's recipe is built again, so that an edit to it shows as a difference.
    """
    stored = logdir.params() if logdir.checkpoints.steps() else None
    if stored and experiment.is_built_in and stored.model == experiment.params.model:
        return overridden(stored, overrides), None
    overrides = _with_inherited(experiment.params, overrides, stored)
    if not experiment.adapt:
        return overridden(experiment.params, overrides), None
    facts = _choices.stored(logdir) or _choices.measure(experiment.params, overrides, data)
    return _choices.adapted(experiment, overrides, facts), facts


def for_inspection(
    experiment: Experiment, overrides: Sequence[Override], data: DataOptions
) -> RunParams:
    """Returns a new run's Params, as far as they can be told without its corpus or its start."""
    try:
        overrides = _with_inherited(experiment.params, overrides, None)
    except UserError as error:
        _log.warning("the keys that follow from the starting point are left None: %s", error)
    if not experiment.adapt:
        return overridden(experiment.params, overrides)
    try:
        facts = _choices.measure(experiment.params, overrides, data)
    except UserError as error:
        p = overridden(experiment.params, overrides)
        _log.warning("these are the choices for 100 hours, since %s", error)
        return p
    return _choices.adapted(experiment, overrides, facts)


def _with_inherited(
    recipe: RunParams, overrides: Sequence[Override], stored: RunParams | None
) -> list[Override]:
    """Adds the keys that are left to `train.init_from`: first, or last for another encoder."""
    p = recipe.Copy()
    for each in overrides:
        p.FromText(each.only(r"train\.init_from$").text, each.source)
    swapped = p.Copy()
    with contextlib.suppress(UserError):  # It is met again, and explained, with the other keys.
        for each in overrides:
            swapped.FromText(each.only(r"task\.encoder(\.layout)?$").text, each.source)
        if key_texts(swapped).get("task.encoder") != key_texts(p).get("task.encoder"):
            p = swapped
    inherited = _inherited(p, stored)
    return [*overrides, inherited] if p is swapped else [inherited, *overrides]


def _inherited(p: RunParams, stored: RunParams | None) -> Override:
    """Returns the keys that `p` leaves to `train.init_from`. A run that has begun has them."""
    prefixes = tuple(f"{key}." for key in keys_with_role(p, "inherited") if p.Get(key) is None)
    if not prefixes or p.train.init_from is None:
        return Override("train.init_from", "")
    try:
        texts = key_texts(stored or find_source(p.train.init_from).params())
    except UserError as error:
        raise UserError(f"train.init_from: {error}") from None
    lines = (f"{key} : {text}\n" for key, text in texts.items() if f"{key}.".startswith(prefixes))
    return Override("train.init_from", "".join(lines))
