"""The interface through which the trainer takes steps, and its form for synchronous replicas."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit._store.model import Model
from asrkit.core import Metric, RunParams, Step
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.monitor._stopwatch import Stopwatch, Timing
from asrkit.runner.train import _freezing
from asrkit.runner.train._base_weights import BaseWeights
from asrkit.runner.train._device_fit import DeviceFit, Record
from asrkit.runner.train._groups import WeightGroups
from asrkit.runner.train._optimizer import Optimizer
from asrkit.runner.train._replica_graph import uses_xla
from asrkit.runner.train._sharding import OptimizerState
from asrkit.runner.train._task_sampling import TaskFeeds
from asrkit.runner.train._updates import DeviceUpdates

_STEPS_TO_DOUBLE_SCALE = 1000


@dataclasses.dataclass
class Skips:
    """Counts the steps whose gradient was not finite, and sets float16's loss scale by them."""

    total: int = 0
    in_a_row: int = 0
    steps_since: int = 0  # Since the last skipped step. Checkpoints hold these field names.
    loss_scale: float = 2.0**8  # Low, because it multiplies a sum of losses and not a mean.

    def count(self, is_finite: bool) -> None:
        """Records one step."""
        if not is_finite:
            self.total, self.in_a_row, self.steps_since = self.total + 1, self.in_a_row + 1, 0
            self.loss_scale = max(self.loss_scale / 2, 2.0**-14)
            return
        self.in_a_row, self.steps_since = 0, self.steps_since + 1
        if self.steps_since % _STEPS_TO_DOUBLE_SCALE == 0:
            self.loss_scale = min(self.loss_scale * 2, 2.0**15)


class Outcome(NamedTuple):
    """What one training step reports."""

    metrics: Mapping[str, Metric]
    is_finite: bool
    audio_seconds: float
    epochs: float
    timing: Timing

    @staticmethod
    def from_json(fields: list[Any]) -> "Outcome":
        """Rebuilds an Outcome that has been through JSON, which turns tuples into lists."""
        pairs, is_finite, audio_seconds, epochs, timing = fields
        metrics = {name: Metric(*pair) for name, pair in pairs.items()}
        return Outcome(metrics, is_finite, audio_seconds, epochs, Timing(*timing))


class Learner(abc.ABC):
    """Takes training steps, and holds the variables that they change."""

    groups: WeightGroups
    variables: dict[str, tf.Variable]  # A checkpoint is restored into them, before `steps`.
    signal = 0  # The number of a signal that another process has passed on.

    @abc.abstractmethod
    def steps(self, numbers: range, skips: Skips) -> Generator[Outcome | None, None, None]:
        """Yields each step's outcome, or None while it waits for one.

        `numbers` starts at the count of finished steps. The caller counts each outcome in `skips`.
        """

    def state(self) -> Mapping[str, Any]:
        """Returns the values of `variables` after the last step. Every host must call this."""
        return self.variables


class SyncLearner(Learner):
    """Takes each step on all replicas together, on one host or on several."""

    def __init__(
        self,
        p: RunParams,
        model: Model,
        feeds: TaskFeeds,
        replicas: Replicas,
        watch: Stopwatch,
        base: BaseWeights,
        record: Record | None = None,
    ) -> None:
        """With a `record`, it makes the choices of `train.fit_device`."""
        self._p, self._watch, self._mark = p.train, watch, base.mark
        self.groups = WeightGroups(p.train, model.weights)
        self._state = OptimizerState(p.train, self.groups, base.others, replicas)
        self.variables, shards = self._state.variables | base.mark, self._state.shards
        self._fit = DeviceFit(p, model, feeds, replicas, record)  # With the state in memory.
        self._gradients, self._on_devices = self._fit.gradients, None
        if uses_xla(p, replicas) or shards[0].owner is not None:
            self._on_devices = DeviceUpdates(p, replicas, self.groups, shards, self._gradients)
        optimizer = Optimizer(p.train, self.groups, shards[0].weights, shards[0].state)

        @tf.function(autograph=False)
        def update(gradient: Any, rates: tf.Tensor, step: tf.Tensor, is_early: bool) -> None:
            on_replica = functools.partial(optimizer.update, is_early=is_early)
            replicas.strategy.run(on_replica, (gradient, rates, step))

        self._update = update

    def steps(self, numbers: range, skips: Skips) -> Generator[Outcome, None, None]:
        self._fit.dry_run()
        with contextlib.closing(self._fit.steps(numbers)) as steps:
            for number in range(numbers.start + 1, numbers.stop + 1):
                with self._watch.step(number, steps) as step:
                    work = functools.partial(self._take_step, number=number, skips=skips)
                    metrics, is_finite = self._fit.attempt(work, step, steps)
                yield Outcome(metrics, is_finite, step.audio_seconds, step.epochs, self._watch.last)

    def state(self) -> Mapping[str, Any]:
        return self._state.whole() | self._mark

    def _take_step(self, step: Step, number: int, skips: Skips) -> tuple[dict[str, Metric], bool]:
        if self._on_devices:
            return self._on_devices.take_step(step, number, number - skips.total, skips.loss_scale)
        values, metrics, is_finite = self._gradients.compute(step, number, skips.loss_scale)
        if values is not None:
            rates = tf.constant(list(self.groups.rates(number).values()), tf.float32)
            updates = tf.constant(number - skips.total, tf.float32)
            self._update(values, rates, updates, _freezing.is_early(self._p, number))
        return metrics, is_finite
