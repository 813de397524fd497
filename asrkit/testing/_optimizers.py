"""Checks that every learning-rate schedule and update rule should pass."""

from collections.abc import Sequence
from typing import Any, Literal, cast

import numpy as np
import tensorflow as tf

from asrkit.core._optimization import Schedule, UpdateRule
from asrkit.core._optimization_contract import checked_rate, checked_slots, is_finite, try_update
from asrkit.testing._assertions import as_assertion

_STEPS, _RATE = 6, 0.01


def check_schedule(schedule: Schedule | Schedule.Params, steps: int = 100_000) -> None:
    """Raises AssertionError unless a schedule keeps its contract on a sample of steps 1 to `steps`.

    Its rates must be finite and not negative, depend on the step alone, and follow `peak`.
    """
    if not isinstance(schedule, Schedule):
        schedule = cast(Schedule, schedule.Instantiate())
    sample = sorted({*range(1, min(steps, 200)), *np.geomspace(1, steps, 200).round().astype(int)})
    sample = [int(step) for step in sample]
    with as_assertion(tf.errors.OpError):
        rates = [checked_rate(schedule, step) for step in sample]
        rebuilt = schedule.p.Instantiate()
        backwards = [checked_rate(rebuilt, step) for step in reversed(sample)]
        doubled = schedule.p.Copy().Set(peak=2 * schedule.p.peak).Instantiate()
        ignores_peak = rates == [checked_rate(doubled, step) for step in sample]
    if rates != backwards[::-1]:
        raise AssertionError(
            "the rate depends on more than the step, so a resumed run would differ"
        )
    if ignores_peak:
        raise AssertionError("the rate does not follow self.p.peak, and so train.learning_rate")


def check_update_rule(
    rule: UpdateRule | UpdateRule.Params,
    shapes: Sequence[Sequence[int]] = ((), (5,), (16, 24), (3, 3, 2, 16)),
    xla: bool = True,
) -> None:
    """Raises AssertionError unless a rule keeps its contract on random weights of these shapes.

    It must lower a quadratic loss, keep all its state in its slots, stay finite on a gradient of
    zeros, and give the same weights eagerly, in a graph and, with `xla`, compiled as on a TPU.
    """
    if not isinstance(rule, UpdateRule):
        rule = cast(UpdateRule, rule.Instantiate())
    random = np.random.default_rng(0)
    for shape in shapes:
        name, start = f"a weight of shape {tuple(shape)}", random.normal(size=shape).astype("f")
        with as_assertion(tf.errors.OpError):
            try_update(rule, name, tf.Variable(start))
            expected = _Descent(rule, name, start, "eager").run(range(1, _STEPS + 1))

            first_half = _Descent(rule.p.Instantiate(), name, start, "graph")
            first_half.run(range(1, _STEPS // 2))
            resumed = _Descent(rule.p.Instantiate(), name, start, "graph")
            for variable, saved in zip(resumed.variables, first_half.variables, strict=True):
                variable.assign(saved)
            results = {"traced and resumed": resumed.run(range(_STEPS // 2, _STEPS + 1))}
            if xla:
                results["compiled"] = _Descent(rule, name, start, "xla").run(range(1, _STEPS + 1))

            idle = _Descent(rule, name, start, "eager")
            idle.update(tf.zeros(shape), tf.constant(_RATE), tf.constant(1.0))
        if not all(map(is_finite, idle.variables)):
            raise AssertionError(f"a gradient of zeros makes {name}, or a slot of it, not finite")
        if not np.square(expected).sum() < np.square(start).sum():
            raise AssertionError(f"{_STEPS} updates of {name} do not lower a quadratic loss")
        for how, result in results.items():
            if not np.linalg.norm(result - expected) <= 0.01 * np.linalg.norm(expected - start):
                raise AssertionError(
                    f"{name} ends elsewhere when the rule is {how}. Is all its state in its slots?"
                )


class _Descent:
    """Minimises half the squared norm of one weight, whose gradient is the weight itself."""

    def __init__(
        self, rule: UpdateRule, name: str, start: Any, mode: Literal["eager", "graph", "xla"]
    ) -> None:
        self._weight = weight = tf.Variable(start)
        slots = {slot: tf.Variable(x) for slot, x in checked_slots(rule, name, weight).items()}
        self.variables = [weight, *slots.values()]

        def update(gradient: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> None:
            rule.update(weight, gradient, slots, rate, step)

        traced = tf.function(update, autograph=False, jit_compile=mode == "xla")
        self.update = update if mode == "eager" else traced

    def run(self, steps: range) -> Any:
        """Takes these steps, and returns the weight's value."""
        for step in steps:
            self.update(self._weight.read_value(), tf.constant(_RATE), tf.constant(float(step)))
        return self._weight.numpy()
