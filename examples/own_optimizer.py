"""An update rule of your own, on a group of weights that has its own learning rate.

cd examples && trainer --model=own_optimizer.Digits
"""

from collections.abc import Mapping

import tensorflow as tf

from asrkit import registry
from asrkit.core import TrainParams
from asrkit.hyperparams import Define
from asrkit.optimizers import UpdateRule, WeightGroup
from asrkit.params import demo


class Lion(UpdateRule):
    """Steps by the sign of the momentum (Chen et al. 2023)."""

    class Params(UpdateRule.Params):
        betas: tuple[float, float] = Define(
            (0.9, 0.99), "The momentum's share in the step, and its decay.", at_least=0, at_most=1
        )

    def slots(self, weight: tf.Variable) -> dict[str, tf.Tensor]:
        return {"lion_momentum": tf.zeros_like(weight)}

    def update(
        self,
        weight: tf.Variable,
        gradient: tf.Tensor,
        slots: Mapping[str, tf.Variable],
        rate: tf.Tensor,
        step: tf.Tensor,
    ) -> None:
        (beta1, beta2), momentum = self.p.betas, slots["lion_momentum"]
        weight.assign_sub(rate * tf.sign(beta1 * momentum + (1 - beta1) * gradient))
        momentum.assign(beta2 * momentum + (1 - beta2) * gradient)


@registry.RegisterSingleTaskModel
class Digits(demo.Conformer):
    """The demo, with Lion on the encoder's blocks and AdamW on the other weights."""

    def Train(self) -> TrainParams:
        # Lion's steps are larger than AdamW's, so it takes a lower rate and a higher decay.
        blocks = WeightGroup.Params(
            weights=("encoder.blocks.*",),
            update_rule=Lion.Params(),
            learning_rate=5e-4,
            weight_decay=0.3,
        )
        return super().Train().Set(groups={"blocks": blocks})
