"""Applies a gradient to the weights: their decay, their update rules and their moving average."""

from collections.abc import Iterator, Mapping

import tensorflow as tf

from asrkit._base.user_code import user_code
from asrkit.core import TrainParams
from asrkit.core._optimization_contract import checked_slots
from asrkit.runner.train._groups import WeightGroups


def initial_state(
    p: TrainParams, groups: WeightGroups, weights: Mapping[str, tf.Variable]
) -> Iterator[tuple[str, tf.Tensor]]:
    """Yields the first value of each slot and average of these weights, by its checkpoint name."""
    for name, weight in weights.items():
        if treatment := groups.treatments.get(name):
            for slot, value in checked_slots(treatment.rule, name, weight).items():
                yield f"{slot}/{name}", value
        if p.average_decay is not None and (treatment or not weight.trainable):
            yield f"average/{name}", tf.convert_to_tensor(weight)


def checkpoint_variables(
    p: TrainParams, weights: Mapping[str, tf.Variable], state: Mapping[str, tf.Variable]
) -> dict[str, tf.Variable]:
    """Returns all that a checkpoint must hold to resume exactly, by its names for them."""
    named = {**{f"weights/{name}": w for name, w in weights.items()}, **state}
    if p.average_decay is None:
        return named
    return {f"average/{name}": w for name, w in weights.items()} | named  # Frozen, it is its own.


class Optimizer:
    """Updates all of a model's weights, or a replica's or a parameter server's part of them.

    Each replica runs `update` on its own copy of the variables, so nothing is sent between them.
    """

    def __init__(
        self,
        p: TrainParams,
        groups: WeightGroups,
        weights: Mapping[str, tf.Variable],
        state: Mapping[str, tf.Variable],
    ) -> None:
        """`state` has a variable for each value that `initial_state` gives for `weights`."""
        self._p, self._treatments, self._weights = p, groups.treatments, weights
        self._trained = {name: w for name, w in weights.items() if name in self._treatments}
        self._slots: dict[str, dict[str, tf.Variable]] = {name: {} for name in self._trained}
        self._averages: dict[str, tf.Variable] = {}
        for key, variable in state.items():
            slot, _, name = key.partition("/")
            if slot == "average":
                self._averages[name] = variable
            else:
                self._slots[name][slot] = variable
        self.variables = checkpoint_variables(p, weights, state)

    def update(
        self, gradient: tf.Tensor, rates: tf.Tensor, step: tf.Tensor, is_early: bool = False
    ) -> None:
        """Applies one update, which is the run's `step`-th.

        `gradient` is one vector for all trained weights, and `rates` has each group's learning
        rate. With `is_early`, the weights that start frozen are left alone, and so are their slots.
        """
        group_rates, step = tf.unstack(rates), tf.identity(step)  # Now on this replica's device.
        decays: dict[int, tf.Tensor] = {}
        sizes = [each.shape.num_elements() for each in self._trained.values()]
        parts = tf.split(gradient, sizes) if sizes else []
        for (name, weight), part in zip(self._trained.items(), parts, strict=True):
            group, rule, weight_decay, starts_frozen = self._treatments[name]
            if is_early and starts_frozen:
                continue
            rate, slots = group_rates[group], dict(self._slots[name])
            if weight_decay:
                if group not in decays:
                    decays[group] = -rate * weight_decay
                _add(weight, decays[group] * weight)
            with user_code(f"tracing the update of {name}"):
                rule.update(weight, tf.reshape(part, weight.shape), slots, rate, step)
        if self._p.average_decay is not None:
            # Early on the average is short, so that it forgets the random start.
            share = tf.maximum(1 - self._p.average_decay, 10 / (step + 9))
            for name, average in self._averages.items():
                _add(average, share * (self._weights[name] - average))


def _add(variable: tf.Variable, change: tf.Tensor) -> None:
    """Adds to a variable in place, with less work in tracing than `assign_add`."""
    tf.raw_ops.AssignAddVariableOp(resource=variable.handle, value=change)
