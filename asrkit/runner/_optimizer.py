"""One optimizer step: gradients added over micro-batches, clipped, AdamW, weight averaging."""

import math
from collections.abc import Mapping, Sequence

import tensorflow as tf

from asrkit._errors import RunError
from asrkit.core import Metric, Seed, TrainParams
from asrkit.core._input import Batch
from asrkit.runner._model import Means, Model, compiled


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


class Optimizer:
    def __init__(self, p: TrainParams, model: Model) -> None:
        self._p, self._task = p, model.task
        self._weights = {name: each for name, each in model.weights.items() if each.trainable}
        self._sums, self._first, self._second = (_zeros_like(self._weights) for _ in range(3))
        self._average: dict[str, tf.Variable] = {}
        if p.average_decay is not None:
            self._average = {name: tf.Variable(each) for name, each in model.weights.items()}
        self._all_weights = model.weights
        scalar = tf.TensorSpec([], tf.float32)
        self._accumulate = compiled(
            self._add_gradients, model.input._batch_spec, tf.TensorSpec([2], tf.int64)
        )
        self._apply = compiled(self._update, scalar, scalar, scalar)

    def variables(self) -> dict[str, tf.Variable]:
        """All that a checkpoint must hold to continue exactly."""
        groups = {
            "weights": self._all_weights,
            "adam_first": self._first,
            "adam_second": self._second,
            "average": self._average,
        }
        return {f"{group}/{name}": v for group, each in groups.items() for name, v in each.items()}

    def step(self, batches: Sequence[Batch], step: int) -> dict[str, Metric]:
        """`step` counts from 1. The loss is a mean over all the batches together."""
        means = Means()
        for number, batch in enumerate(batches):
            key = tf.constant([self._p.seed << 32 | number, step], tf.int64)
            means.add(self._accumulate(batch, key))
        total, weight = means.sums["loss"]
        arguments = (1 / (weight or 1), learning_rate(self._p, step), step)
        norm = float(self._apply(*(tf.constant(each, tf.float32) for each in arguments)))
        if not math.isfinite(total + norm):
            raise RunError(
                f"the loss or its gradient is not finite at step {step}, which was not saved. "
                "Try a lower train.learning_rate or more train.warmup_steps."
            )
        metrics = {name: Metric(*sums) for name, sums in means.sums.items()}
        return {**metrics, "gradient_norm": Metric(norm, 1.0)}

    def _add_gradients(self, batch: Batch, key: tf.Tensor) -> dict[str, Metric]:
        with tf.GradientTape() as tape:
            metrics = self._task.loss(*batch, Seed(key))
        for name, gradient in tape.gradient(metrics["loss"].total, self._weights).items():
            if gradient is not None:
                self._sums[name].assign_add(tf.convert_to_tensor(gradient), read_value=False)
        return metrics

    def _update(self, scale: tf.Tensor, rate: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        p = self._p
        norm = scale * tf.linalg.global_norm(list(self._sums.values()))
        if p.clip_norm is not None:
            scale *= p.clip_norm / tf.maximum(norm, p.clip_norm)
        beta1, beta2 = p.adam_betas
        powers = {"beta1_power": beta1**step, "beta2_power": beta2**step}
        decay = rate * p.weight_decay
        for name, variable in self._weights.items():
            if p.weight_decay and variable.shape.rank > 1:
                variable.assign_sub(decay * variable, read_value=False)
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=self._first[name].handle,
                v=self._second[name].handle,
                lr=rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=p.adam_epsilon,
                grad=self._sums[name] * scale,
                **powers,
            )
            self._sums[name].assign(tf.zeros(variable.shape), read_value=False)
        if p.average_decay is not None:
            # Early on the average is short, so that it forgets the random start.
            share = tf.maximum(1 - p.average_decay, 10 / (step + 9))
            for name, average in self._average.items():
                average.assign_add(share * (self._all_weights[name] - average), read_value=False)
        return norm


def _zeros_like(weights: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
    return {name: tf.Variable(tf.zeros(each.shape)) for name, each in weights.items()}
