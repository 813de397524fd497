"""Calls a schedule or an update rule, and refuses what the trainer could not honour.

The trainer and `asrkit.testing` share these checks.
"""

import math
import re
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit.core._optimization import Schedule, UpdateRule

_CHECKPOINT_GROUPS = ("weights", "average")
_RANDOM_OP = re.compile("Random|TruncatedNormal|Multinomial")


def checked_rate(schedule: Schedule, step: int) -> float:
    """Returns `schedule.rate(step)` as a float, which must be finite and not negative."""
    call = f"{type(schedule).__name__}.rate({step})"
    with user_code(f"computing {call}"):
        rate = schedule.rate(step)
    try:
        if np.ndim(rate) == 0 and 0 <= float(rate) < math.inf:
            return float(rate)
    except (TypeError, ValueError):
        pass
    raise UserError(f"{call} must be a finite number of at least 0, but is {rate!r}")


def checked_slots(rule: UpdateRule, name: str, weight: tf.Variable) -> dict[str, tf.Tensor]:
    """Returns `rule.slots(weight)` as tensors that a checkpoint can hold. `name` is for errors."""
    method = f"{type(rule).__name__}.slots"
    with user_code(f"making the slots of {name}"):
        slots = rule.slots(weight)
    if not isinstance(slots, Mapping):
        raise UserError(f"{method} must return a dict of tensors, not {type(slots).__name__}")
    tensors = {}
    for slot, value in slots.items():
        if not (isinstance(slot, str) and slot.isidentifier()) or slot in _CHECKPOINT_GROUPS:
            raise UserError(
                f"{method} names a slot {slot!r}, which could collide with another tensor in a "
                f"checkpoint. Use an identifier other than {' or '.join(_CHECKPOINT_GROUPS)}."
            )
        try:
            tensors[slot] = tf.convert_to_tensor(value)
            is_usable = is_finite(tensors[slot])
        except (TypeError, ValueError):
            is_usable = False
        if not is_usable:
            raise UserError(f"{method} must give a tensor of finite numbers for {slot!r} of {name}")
    return tensors


def is_finite(values: tf.Tensor | tf.Variable) -> bool:
    """Returns whether a tensor has no NaN or infinity. Raises TypeError for one of strings."""
    return bool(np.isfinite(tf.convert_to_tensor(values)).all())


def try_update(rule: UpdateRule, name: str, weight: tf.Variable) -> None:
    """Traces and runs one update on a copy of a weight, so that a fault shows before training."""
    method, copy = f"{type(rule).__name__}.update", tf.Variable(tf.convert_to_tensor(weight))
    slots = {slot: tf.Variable(value) for slot, value in checked_slots(rule, name, copy).items()}

    @tf.function(autograph=False)
    def update(gradient: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> None:
        with tf.variable_creator_scope(refuse_variable):
            result: object = rule.update(copy, gradient, slots, rate, step)
        if not (result is None or isinstance(result, tf.Variable | tf.Operation)):
            raise UserError(
                f"{method} returned a value, which nothing reads. Assign to the weight and the "
                "slots instead, as in weight.assign_sub(rate * gradient)."
            )

    def refuse_variable(*_: object, **__: object) -> None:
        raise UserError(
            f"{method} uses a variable of its own, which no checkpoint would hold. Return its "
            "initial value from slots() instead."
        )

    arguments = tf.ones_like(copy), tf.constant(1e-3), tf.constant(1.0)
    with user_code(f"trying an update of {name}, with a gradient of ones"):
        traced = update.get_concrete_function(*arguments)
        if {id(each) for each in traced.variables} - set(map(id, [copy, *slots.values()])):
            refuse_variable()
        _refuse_unrepeatable_ops(method, traced.graph)
        traced(*arguments)


def _refuse_unrepeatable_ops(method: str, graph: tf.Graph) -> None:
    """Refuses ops that would differ between replicas, or that a parameter server cannot run."""
    definition = graph.as_graph_def()
    bodies = [definition.node, *(each.node_def for each in definition.library.function)]
    for op in sorted({node.op for body in bodies for node in body}):
        if "PyFunc" in op:
            raise UserError(f"{method} calls back into Python ({op}). Use TensorFlow's ops only.")
        if _RANDOM_OP.search(op) and not op.startswith("Stateless"):
            raise UserError(
                f"{method} draws random numbers ({op}) that would differ between replicas and "
                "after a resume. Use tf.random.stateless_*, with a seed made from `step`."
            )
