"""The learning rate, AdamW or Muon, and the weight average."""

import math
from collections.abc import Mapping

import tensorflow as tf

from asrkit.core import TrainParams
from asrkit.optimizers import _muon
from asrkit.runner.train import _freezing


def learning_rate(p: TrainParams, step: int) -> float:
    """For the step that makes `step` steps finished. It does not depend on `max_steps`."""
    if step < p.warmup_steps:
        return p.learning_rate * step / p.warmup_steps
    if p.decay == "inverse_sqrt":
        return p.learning_rate * math.sqrt(max(p.warmup_steps, 1) / step)
    if p.decay == "cosine":
        done = min((step - p.warmup_steps) / max(p.cosine_steps - p.warmup_steps, 1), 1)
        return p.learning_rate * (0.01 + 0.99 * (1 + math.cos(math.pi * done)) / 2)
    return p.learning_rate


def rates(p: TrainParams, step: int) -> tuple[float, float]:
    """The learning rate, and that of the weights which start frozen."""
    return learning_rate(p, step), 0.0 if _freezing.is_early(p, step) else learning_rate(p, step)


class Optimizer:
    """It works on variables' handles, so each replica updates its own copy and nothing is sent."""

    def __init__(self, p: TrainParams, weights: Mapping[str, tf.Variable]) -> None:
        self._p, self._all_weights = p, weights
        self._weights = _freezing.trained(p, weights)
        by_muon = {name: w for name, w in self._weights.items() if _muon.takes(p, name, w)}
        by_adam = {name: w for name, w in self._weights.items() if name not in by_muon}
        self._first, self._second = _zeros_like(by_adam), _zeros_like(by_adam)
        self._momentum = _zeros_like(by_muon)
        self._average: dict[str, tf.Variable] = {}
        if p.average_decay is not None:
            self._average = {name: tf.Variable(each.read_value()) for name, each in weights.items()}

    def variables(self) -> dict[str, tf.Variable]:
        """All that a checkpoint must hold to continue exactly."""
        groups = {
            "weights": self._all_weights,
            "adam_first": self._first,
            "adam_second": self._second,
            "muon": self._momentum,
            "average": self._average,
        }
        return {f"{group}/{name}": v for group, each in groups.items() for name, v in each.items()}

    def update(
        self, gradient: tf.Tensor, usual_rate: tf.Tensor, late_rate: tf.Tensor, updates: tf.Tensor
    ) -> None:
        """`gradient` is one vector for all trained weights. `updates` includes this one."""
        p = self._p
        beta1, beta2 = p.adam_betas
        powers = {"beta1_power": beta1**updates, "beta2_power": beta2**updates}
        usual, late = ((rate, -rate * p.weight_decay) for rate in (usual_rate, late_rate))
        parts = tf.split(gradient, [each.shape.num_elements() for each in self._weights.values()])
        for (name, variable), part in zip(self._weights.items(), parts, strict=True):
            part = tf.reshape(part, variable.shape)
            rate, decay = late if _freezing.starts_frozen(p, name) else usual
            if p.weight_decay and variable.shape.rank > 1:
                _add(variable, decay * variable)
            if name in self._momentum:
                momentum = _muon.MOMENTUM * self._momentum[name] + part
                tf.raw_ops.AssignVariableOp(resource=self._momentum[name].handle, value=momentum)
                _add(variable, -rate * _muon.direction(part + _muon.MOMENTUM * momentum))
                continue
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=self._first[name].handle,
                v=self._second[name].handle,
                lr=rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=p.adam_epsilon,
                grad=part,
                use_locking=True,  # Asynchronous workers update at the same time.
                **powers,
            )
        if p.average_decay is not None:
            # Early on the average is short, so that it forgets the random start.
            share = tf.maximum(1 - p.average_decay, 10 / (updates + 9))
            for name, average in self._average.items():
                _add(average, share * (self._all_weights[name] - average))


def _add(variable: tf.Variable, change: tf.Tensor) -> None:
    tf.raw_ops.AssignAddVariableOp(resource=variable.handle, value=change)


def _zeros_like(weights: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
    return {name: tf.Variable(tf.zeros(each.shape)) for name, each in weights.items()}
