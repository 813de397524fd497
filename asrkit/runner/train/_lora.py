"""Chooses the matrices that `train.lora` adapts, and makes their factors."""

import zlib
from collections.abc import Collection, Mapping

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import TrainParams
from asrkit.core._lora import Lora, factor_names, matrix_of
from asrkit.core._train_params import lora_of
from asrkit.runner.train import _freezing
from asrkit.runner.train._patterns import as_patterns, matches, require_matches


def new_factors(p: TrainParams, weights: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
    """Returns the factors by name. A is random and B is zero, so the model starts as its base."""
    if (lora := lora_of(p)) is None:
        return {}
    factors = {}
    for name in _adapted(p, lora, weights):
        (inputs, outputs), dtype = weights[name].shape, weights[name].dtype
        random = np.random.default_rng([p.seed, zlib.crc32(name.encode())])
        a = random.uniform(-1, 1, [inputs, lora.rank]) / inputs**0.5
        values = (a, np.zeros([lora.rank, outputs]))
        for factor, value in zip(factor_names(name), values, strict=True):
            factors[factor] = tf.Variable(tf.constant(value, dtype))
    return factors


def require_loaded(
    p: TrainParams, weights: Mapping[str, tf.Variable], loaded: Collection[str]
) -> None:
    """Refuses a run in which LoRA would hold a weight at its random start, unless it is told to."""
    trained = _freezing.trained(p, weights)
    stuck = [
        name
        for name, each in weights.items()
        if each.trainable and not (name in loaded or name in trained or matches(name, p.freeze))
    ]
    if lora_of(p) and stuck:
        others = [name for name in weights if name not in stuck and not matrix_of(name)]
        raise UserError(
            f"train.lora would leave weights at their random start, since {p.init_from} has none "
            f"that fit: {as_patterns(stuck, others)}. Add them to train.lora.full_weights. For the "
            "base's own layers and tokens, set train.inherit:('task','input')."
        )


def _adapted(p: TrainParams, lora: Lora.Params, weights: Mapping[str, tf.Variable]) -> list[str]:
    """Returns the names of the matrices to adapt. Refuses a pattern that reaches none."""
    require_matches("train.lora.weights", lora.weights, weights)
    require_matches("train.lora.full_weights", lora.full_weights, weights)
    matrices = [name for name, each in weights.items() if each.trainable and each.shape.rank == 2]
    for pattern in lora.weights:
        if not any(matches(name, [pattern]) for name in matrices):
            raise UserError(
                f"train.lora.weights has {pattern!r}, which matches no matrix that can be trained. "
                "Vectors and the kernels of convolutions belong in train.lora.full_weights."
            )
    left_out = (*p.freeze, *lora.full_weights)
    adapted = [x for x in matrices if matches(x, lora.weights) and not matches(x, left_out)]
    if not adapted:
        raise UserError(
            "train.lora.weights has no matrix to adapt that is outside train.freeze and "
            "train.lora.full_weights"
        )
    return adapted
