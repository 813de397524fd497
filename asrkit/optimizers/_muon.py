"""Muon (Jordan et al. 2024): momentum, with all of a matrix's singular values made about equal."""

import math
from collections.abc import Mapping

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit.core import TrainParams

MOMENTUM = 0.95
_LEAST_SIDE = 16  # Below it, as in a depthwise kernel, there are too few directions to balance.


def takes(p: TrainParams, name: str, weight: tf.Variable) -> bool:
    return name.startswith(p.muon_weights) and min(_sides(weight)) >= _LEAST_SIDE


def check(p: TrainParams, weights: Mapping[str, tf.Variable]) -> None:
    for prefix in p.muon_weights:
        if not any(name.startswith(prefix) for name in weights):
            starts = ", ".join(sorted({name.split(".")[0] for name in weights}))
            raise UserError(
                f"train.muon_weights has {prefix!r}, but no weight's name starts with that. "
                f"They start with: {starts}"
            )


def direction(momentum: tf.Tensor) -> tf.Tensor:
    """By five steps of Newton-Schulz. It has the size of AdamW's step (Liu et al. 2025)."""
    rows, columns = _sides(momentum)
    x, is_tall = tf.reshape(momentum, [rows, columns]), rows > columns
    x *= tf.math.rsqrt(2 * tf.nn.l2_loss(x) + 1e-14)
    for _ in range(5):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
        identity = tf.eye(min(rows, columns))
        factor = gram @ (2.0315 * gram - 4.775 * identity) + 3.4445 * identity
        x = x @ factor if is_tall else factor @ x
    return tf.reshape(0.2 * math.sqrt(max(rows, columns)) * x, momentum.shape)


def _sides(x: tf.Tensor) -> tuple[int, int]:
    """A convolution's kernel is a matrix from patches to channels."""
    return math.prod(x.shape[:-1]), math.prod(x.shape[-1:])
