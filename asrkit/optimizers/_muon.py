"""Muon, an update rule for matrices."""

import math
from collections.abc import Mapping

import tensorflow as tf

from asrkit.core._optimization import UpdateRule
from asrkit.hyperparams import Define
from asrkit.optimizers._adamw import AdamW

_MIN_SIDE = 16  # Below it, as in a depthwise kernel, there are too few directions to balance.


class Muon(UpdateRule):
    """Nesterov momentum whose singular values are made about equal (Jordan et al. 2024).

    The step is scaled to the size of AdamW's (Liu et al. 2025), so the two can share a rate.
    """

    class Params(UpdateRule.Params):
        momentum: float = Define(0.95, "The decay of the momentum.", at_least=0, at_most=0.999999)
        newton_schulz_steps: int = Define(
            5,
            "Fewer take less time, and leave the weakest directions weak.",
            at_least=1,
            at_most=20,
        )
        fallback: UpdateRule.Params = Define(
            AdamW.Params(), "The rule for vectors, and for matrices with a side under 16."
        )

    p: Params

    def __init__(self, p: Params) -> None:
        super().__init__(p)
        self._fallback: UpdateRule = p.fallback.Instantiate()

    def slots(self, weight: tf.Variable) -> dict[str, tf.Tensor]:
        if not is_muon_matrix(weight):
            return self._fallback.slots(weight)
        return {"muon": tf.zeros(weight.shape)}

    def update(
        self,
        weight: tf.Variable,
        gradient: tf.Tensor,
        slots: Mapping[str, tf.Variable],
        rate: tf.Tensor,
        step: tf.Tensor,
    ) -> None:
        if not is_muon_matrix(weight):
            # What it returns goes to the trainer, which refuses a rule that returns its result.
            return self._fallback.update(weight, gradient, slots, rate, step)
        momentum = self.p.momentum * slots["muon"] + gradient
        slots["muon"].assign(momentum, read_value=False)
        direction = _orthogonalized(
            gradient + self.p.momentum * momentum, self.p.newton_schulz_steps
        )
        weight.assign_sub(rate * direction, read_value=False)
        return None


def is_muon_matrix(weight: tf.Variable) -> bool:
    """Returns whether Muon updates a weight itself, and does not leave it to its fallback."""
    return min(_matrix_shape(weight)) >= _MIN_SIDE


def _orthogonalized(momentum: tf.Tensor, steps: int) -> tf.Tensor:
    """Returns `momentum` after some Newton-Schulz steps, with a root mean square of about 0.2."""
    rows, columns = _matrix_shape(momentum)
    x, is_tall = tf.reshape(momentum, [rows, columns]), rows > columns
    x *= tf.math.rsqrt(2 * tf.nn.l2_loss(x) + 1e-14)
    identity = tf.eye(min(rows, columns))
    for _ in range(steps):
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
        factor = gram @ (2.0315 * gram - 4.775 * identity) + 3.4445 * identity
        x = x @ factor if is_tall else factor @ x
    return tf.reshape(0.2 * math.sqrt(max(rows, columns)) * x, momentum.shape)


def _matrix_shape(x: tf.Tensor) -> tuple[int, int]:
    """Returns rows and columns. A convolution's kernel is a matrix from patches to channels."""
    return math.prod(x.shape[:-1]), math.prod(x.shape[-1:])
