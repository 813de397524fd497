"""The base classes of schedules and update rules, and the groups of weights that use them.

They are here so that `TrainParams` can name them. `asrkit.optimizers` exports them.
"""

import abc
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from asrkit.hyperparams import Configurable, Define
from asrkit.hyperparams._params import giving_way


class Schedule(Configurable):
    """Gives the learning rate of each step."""

    class Params(Configurable.Params):
        peak: float | None = Define(
            None,
            "The highest learning rate. None takes the group's `learning_rate` or else the run's, "
            "and outside a run is 1.",
            at_least=0,
        )

    def __init__(self, p: Any) -> None:
        self.p = p.Copy().Set(peak=1.0).Freeze() if p.peak is None else p

    @abc.abstractmethod
    def rate(self, step: int) -> float:
        """Returns the learning rate of a step, counted from 1, from the step and Params alone."""


class UpdateRule(Configurable):
    """Turns a weight's gradient into a change of that weight, as Adam does.

    One instance serves many weights, so all that it remembers of a weight belongs in its slots.
    """

    def __init__(self, p: Any) -> None:
        self.p = p

    def slots(self, weight: tf.Variable) -> dict[str, tf.Tensor]:
        """Returns the initial state for one weight, by name: tensors of any shape and number type.

        Each becomes a variable, which checkpoints hold as `SLOT_NAME/WEIGHT_NAME`.
        """
        return {}

    @abc.abstractmethod
    def update(
        self,
        weight: tf.Variable,
        gradient: tf.Tensor,
        slots: Mapping[str, tf.Variable],
        rate: tf.Tensor,
        step: tf.Tensor,
    ) -> None:
        """Assigns new values to `weight` and to its `slots`. It is traced into a graph.

        `gradient` has the weight's shape, and is already averaged and clipped. Weight decay has
        been applied. `rate` is the learning rate, and `step` counts the run's updates from 1,
        without skipped steps. Both are float32 scalars.
        """


class WeightGroup(Configurable):
    """Weights, chosen by name, with a learning rate, schedule, update rule or decay of their own.

    It only holds Params. A key that is left None follows the key of that name in `train`.
    """

    class Params(Configurable.Params):
        weights: tuple[str, ...] = Define(
            (), "Patterns for the whole names of the group's weights, such as `heads.*`."
        )
        exclude: tuple[str, ...] = Define((), "Patterns for weights to leave out of the group.")
        learning_rate: float | None = Define(
            None, "The group's peak learning rate. None takes the run's.", at_least=0
        )
        relative_rate: float | None = giving_way(
            Define(
                None,
                "Multiplies the peak that the group would have, so that it follows the run's. "
                "train.freeze may cover the whole of such a group.",
                at_least=0,
            )
        )
        schedule: Schedule.Params | None = Define(
            None, "The group's learning-rate schedule. None takes the run's, at the group's peak."
        )
        update_rule: UpdateRule.Params | None = Define(
            None, "The group's update rule. None takes the run's."
        )
        weight_decay: float | None = Define(
            None,
            "Decoupled decay of the group's matrices and kernels. None takes `train.weight_decay`.",
            at_least=0,
        )
