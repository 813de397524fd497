"""A user's schedule and update rule, and recipes with them for a trainer started in this folder."""

import numpy as np
import tensorflow as tf

from asrkit import registry
from asrkit.hyperparams import Define
from asrkit.optimizers import Schedule, UpdateRule, WeightGroup
from asrkit.params import librispeech


class Halving(Schedule):
    """Halves the learning rate at fixed intervals."""

    class Params(Schedule.Params):
        every: int = Define(10_000, "Steps between two halvings.", at_least=1)

    def rate(self, step: int) -> float:
        return self.p.peak * 0.5 ** (step // self.p.every)


class Assorted(UpdateRule):
    """Momentum, scaled by slots of many shapes and types. Losing any of them changes the result."""

    def __init__(self, p):
        super().__init__(p)
        self.table = tf.linspace(1.0, 0.5, 200)  # Too large for TensorFlow to copy into a graph.

    def slots(self, weight):
        return {
            "velocity": tf.zeros_like(weight),
            "size": np.float64(1 + np.abs(weight.numpy()).mean()),
            "count": tf.constant(0, tf.int64),
            "fade": tf.ones([2, 3], tf.bfloat16),
            "phase": tf.constant([1], tf.uint8),
            "is_odd": False,
        }

    def update(self, weight, gradient, slots, rate, step):
        slots["velocity"].assign(0.9 * slots["velocity"] + gradient)
        slots["size"].assign(0.9 * slots["size"] + 0.1)
        slots["count"].assign_add(1)
        slots["fade"].assign(0.75 * slots["fade"])
        slots["phase"].assign(tf.cast((tf.cast(slots["phase"], tf.int32) + 1) % 3, tf.uint8))
        slots["is_odd"].assign(tf.logical_not(slots["is_odd"]))
        scale = tf.gather(self.table, slots["count"] % 200) + sum(
            tf.reduce_mean(tf.cast(slots[name], tf.float32))
            for name in ("size", "fade", "phase", "is_odd")
        )
        weight.assign_sub(rate * scale * slots["velocity"])


def with_own_rule(train):
    heads = WeightGroup.Params(
        weights=("heads.*",),
        update_rule=Assorted.Params(),
        schedule=Halving.Params(every=50),
        learning_rate=0.003,
    )
    return train.Set(groups={"heads": heads})


@registry.RegisterSingleTaskModel
class Ctc(librispeech.ConformerCtc):
    def Train(self):
        return with_own_rule(super().Train())


@registry.RegisterSingleTaskModel
class Transducer(librispeech.Conformer):
    def Train(self):
        return with_own_rule(super().Train())
