"""What takes the trainer's steps, and its form for replicas that are in step with each other."""

import abc
import contextlib
import dataclasses
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit._store.model import Model
from asrkit.core import Feed, Metric, Step
from asrkit.core._input import OnLost
from asrkit.core._recipe import RunParams
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.monitor._stopwatch import Stopwatch, Timing
from asrkit.runner.train._gradients import Gradients
from asrkit.runner.train._optimizer import Optimizer, rates

_STEPS_TO_DOUBLE_SCALE = 1000


@dataclasses.dataclass
class Skips:
    """Counts the steps whose gradient was not finite, and sets float16's loss scale by them."""

    total: int = 0
    in_a_row: int = 0
    steps_since: int = 0
    loss_scale: float = 2.0**8  # Low, because it multiplies a sum of losses and not a mean.

    def count(self, is_finite: bool) -> None:
        if not is_finite:
            self.total, self.in_a_row, self.steps_since = self.total + 1, self.in_a_row + 1, 0
            self.loss_scale = max(self.loss_scale / 2, 2.0**-14)
            return
        self.in_a_row, self.steps_since = 0, self.steps_since + 1
        if self.steps_since % _STEPS_TO_DOUBLE_SCALE == 0:
            self.loss_scale = min(self.loss_scale * 2, 2.0**15)


class Outcome(NamedTuple):
    metrics: Mapping[str, Metric]
    is_finite: bool
    audio_seconds: float
    epochs: float
    timing: Timing

    @staticmethod
    def from_json(fields: list[Any]) -> "Outcome":
        pairs, is_finite, audio_seconds, epochs, timing = fields
        metrics = {name: Metric(*pair) for name, pair in pairs.items()}
        return Outcome(metrics, is_finite, audio_seconds, epochs, Timing(*timing))


class Learner(abc.ABC):
    variables: dict[str, tf.Variable]  # A checkpoint is restored into them, before `steps`.
    signal = 0  # One that another process has passed on.

    @abc.abstractmethod
    def steps(self, numbers: range, skips: Skips) -> Generator[Outcome | None, None, None]:
        """The caller counts each outcome in `skips`. None says that no step has come for now."""

    def state(self) -> Mapping[str, Any]:
        """The values of `variables` after the last step."""
        return self.variables


class SyncLearner(Learner):
    def __init__(
        self,
        p: RunParams,
        model: Model,
        feed: Feed,
        lost: OnLost,
        replicas: Replicas,
        watch: Stopwatch,
    ) -> None:
        self._p, self._feed, self._lost, self._watch = p.train, feed, lost, watch
        self._gradients, strategy = Gradients(p, model, replicas), replicas.strategy
        with strategy.scope():
            optimizer = Optimizer(p.train, model.weights)
        self.variables = optimizer.variables()
        self._update = tf.function(lambda *x: strategy.run(optimizer.update, x), autograph=False)

    def steps(self, numbers: range, skips: Skips) -> Generator[Outcome, None, None]:
        self._gradients.dry_run(self._feed.costliest_batch())
        with contextlib.closing(self._feed.steps(numbers, self._lost)) as steps:
            for number in range(numbers.start + 1, numbers.stop + 1):
                with self._watch.step(number, steps) as step:
                    metrics, is_finite = self._learn(step, number, skips)
                yield Outcome(metrics, is_finite, step.audio_seconds, step.epochs, self._watch.last)

    def _learn(self, step: Step, number: int, skips: Skips) -> tuple[dict[str, Metric], bool]:
        values, metrics, is_finite = self._gradients.compute(step, number, skips.loss_scale)
        if values is not None:
            schedule = (*rates(self._p, number), number - skips.total)
            self._update(values, *(tf.constant(each, tf.float32) for each in schedule))
        return metrics, is_finite
