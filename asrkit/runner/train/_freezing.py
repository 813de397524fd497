"""Which weights a run trains, and from when."""

import fnmatch
from collections.abc import Mapping, Sequence

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import TrainParams


def trained(p: TrainParams, weights: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
    """The others have no gradient and no optimizer state."""
    return {k: v for k, v in weights.items() if v.trainable and not _matches(k, p.freeze)}


def starts_frozen(p: TrainParams, name: str) -> bool:
    return _matches(name, p.freeze_at_first)


def is_early(p: TrainParams, step: int) -> bool:
    """For the step that makes `step` steps finished."""
    return bool(p.freeze_at_first) and step <= p.freeze_steps


def check(p: TrainParams, weights: Mapping[str, tf.Variable]) -> None:
    for key in ("freeze", "freeze_at_first"):
        for pattern in p.Get(key):
            if not any(_matches(name, [pattern]) for name in weights):
                starts = ", ".join(sorted({f"{name.split('.')[0]}*" for name in weights}))
                raise UserError(
                    f"train.{key} has {pattern!r}, which matches no weight's whole name. Some "
                    f"patterns that do: {starts}. --mode=inspect_model lists the names."
                )
    if all(p.freeze_steps and starts_frozen(p, name) for name in trained(p, weights)):
        raise UserError("train.freeze and train.freeze_at_first leave no weight to train")


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
