"""Which weights a run trains, and from which step."""

from collections.abc import Mapping

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import TrainParams
from asrkit.core._fixed_weights import FixedWeight
from asrkit.core._lora import factor_names, matrix_of
from asrkit.core._train_params import lora_of, rounds_frozen
from asrkit.runner.train._patterns import matches, require_matches


def trained(p: TrainParams, weights: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
    """Returns the weights that the run changes. The others get no gradient and no slots."""
    free = {k: v for k, v in weights.items() if v.trainable and not matches(k, p.freeze)}
    if (lora := lora_of(p)) is None:
        return free
    return {k: v for k, v in free.items() if matrix_of(k) or matches(k, lora.full_weights)}


def fixed(p: TrainParams, weights: Mapping[str, tf.Variable], is_early: bool) -> list[FixedWeight]:
    """Returns the trainable variables that get no gradient in a step, with any LoRA factors."""
    changing = {name for name in trained(p, weights) if not (is_early and starts_frozen(p, name))}
    scale, rounds = lora_scale(p), rounds_frozen(p)
    return [
        FixedWeight(each, [weights[x] for x in factor_names(name) if x in weights], scale, rounds)
        for name, each in weights.items()
        if each.trainable and name not in changing
    ]


def lora_scale(p: TrainParams) -> float:
    """Returns the number by which the product of two factors is multiplied."""
    return lora.alpha / lora.rank if (lora := lora_of(p)) else 1.0


def starts_frozen(p: TrainParams, name: str) -> bool:
    """Returns whether a weight stays as it is for the first `train.freeze_steps` steps."""
    return matches(name, p.freeze_at_first)


def is_early(p: TrainParams, step: int) -> bool:
    """Returns whether the weights that start frozen are still frozen in a step, counted from 1."""
    return bool(p.freeze_at_first) and step <= p.freeze_steps


def check(p: TrainParams, weights: Mapping[str, tf.Variable]) -> None:
    """Refuses a pattern that matches none of a model's weights, and a run that would train none."""
    for key in ("freeze", "freeze_at_first"):
        require_matches(f"train.{key}", p.Get(key), weights)
    if all(p.freeze_steps and starts_frozen(p, name) for name in trained(p, weights)):
        raise UserError("train.freeze and train.freeze_at_first leave no weight to train")
