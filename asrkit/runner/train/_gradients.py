"""A step's gradient: added up over micro-batches and replicas, divided by its weight, clipped."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from asrkit._base import shutdown
from asrkit._base.errors import RunError, UserError
from asrkit._base.user_code import user_code
from asrkit._store.model import Model, added_up
from asrkit._store.multi_task import input_key
from asrkit.core import Batch, Metric, RunParams, Seed, Step
from asrkit.core._fixed_weights import holding_fixed
from asrkit.core._graphs import compiled, of_any_size
from asrkit.core._input import batch_spec
from asrkit.core._lora import matrix_of
from asrkit.core._multi_task import MAIN
from asrkit.core._split_layer import starting_from
from asrkit.core._train_params import cache_gigabytes_of
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.train import _freezing
from asrkit.runner.train._frozen_blocks import FrozenBlocks
from asrkit.runner.train._lanes import Lanes, running_at_once
from asrkit.runner.train._replica_graph import ReplicaGraphs
from asrkit.runner.train._task_sampling import TaskSampler

_log = logging.getLogger(__name__)


class OutOfMemory(RunError):
    """A micro-batch of a task did not fit. The sums may then hold a part of the step."""

    def __init__(self, message: str, task_name: str) -> None:
        super().__init__(message)
        self.task_name = task_name


def clipped(gradient: tf.Tensor, most: float | None) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a gradient whose norm is at most `most`, and its norm before."""
    norm = tf.norm(gradient)
    return gradient if most is None else gradient * (most / tf.maximum(norm, most)), norm


class Gradient(NamedTuple):
    """The result of one step's forward and backward passes."""

    values: Any  # On each replica, one vector for all trained weights. None if it is unusable.
    metrics: dict[str, Metric]
    is_finite: bool


class Gradients:
    """Computes each step's gradient, with a graph for each task that adds to one set of sums."""

    def __init__(
        self,
        p: RunParams,
        model: Model,
        replicas: Replicas,
        precision: str | None = None,
        features: Mapping[str, Callable[[Batch], Batch]] | None = None,
    ) -> None:
        """`precision` replaces `train.precision`. `features` makes a task's from its samples."""
        self._features = features or {}
        self._p, self._model, self._replicas = p, model, replicas
        self.precision = precision or p.train.precision
        self._strategy, self._sampler = replicas.strategy, TaskSampler(p)
        self.trained = _freezing.trained(p.train, model.weights)
        self._weights = list(self.trained.values())
        self._start_frozen = [_freezing.starts_frozen(p.train, name) for name in self.trained]
        own = {
            "synchronization": tf.VariableSynchronization.ON_READ,
            "aggregation": tf.VariableAggregation.SUM,
        }
        with self._strategy.scope():
            self.sums = [tf.Variable(tf.zeros(w.shape), False, **own) for w in self._weights]
        lanes = running_at_once(p, replicas, model.weights.values())
        self._lanes = Lanes(lanes, self.sums) if lanes > 1 else None
        self._round_size = lanes * replicas.devices  # The micro-batches that run at once.
        self.metric_names: dict[str, list[str]] = {}  # By task. Tracing finds them.
        self._frozen = FrozenBlocks(p.train, model) if cache_gigabytes_of(p.train) else None
        self._graphs, self._rounds = ReplicaGraphs(p, replicas), dict[tuple[str, bool], Any]()
        scalar = tf.TensorSpec([])
        self._collect = compiled(lambda scale: self._strategy.run(self._reduce, (scale,)), scalar)

    def dry_run(self, batches: Mapping[str, Batch], can_shrink: Collection[str] = ()) -> None:
        """Shows that each task's costliest batch fits, and changes nothing. It must come first.

        The user needs no advice about the tasks whose batches the caller `can_shrink`.
        """
        for task_name, batch in batches.items():
            if (task_name, False) not in self._rounds:
                self._compile_rounds(task_name, batch)
            size, advice = self._advice(task_name, batch)
            # Said beforehand, because a system that runs out of memory may just kill the process.
            advice = f". If memory runs out, {advice}" * (task_name not in can_shrink)
            _log.info("Trying the costliest batch: %s%s", size, advice)
            doing = f"the loss was tried before step 1, on a made-up batch of all zeros ({size})"
            with user_code(doing), self._explaining_precision():
                count = self._round_size
                self._add(task_name, [batch] * count, [0] * count, 0, 0, 1.0).numpy()
        self.clear()

    def clear(self) -> None:
        """Empties this host's sums."""
        for total in self.sums:
            for copy in self._strategy.experimental_local_results(total):
                copy.assign(tf.zeros(copy.shape), read_value=False)

    def _compile_rounds(self, task_name: str, batch: Batch) -> None:
        """Makes a task's graphs. Early steps have their own, which stops at frozen weights."""
        spec, devices = batch_spec(self._model.of_task(task_name).input), self._replicas.devices
        if task_name in self._features:
            samples = spec.features._replace(values=of_any_size(batch.features.values))
            spec = spec._replace(features=samples)
        # A packer's, or a cache's. Their order is part of the compiled program's name.
        for name in sorted(batch.columns.keys() - spec.columns.keys()):
            column = batch.columns[name]
            spec.columns[name] = (
                of_any_size(column)
                if column.shape.rank > 1
                else tf.TensorSpec([None], column.dtype)
            )
        counts, keys = tf.TensorSpec([devices], tf.int32), tf.TensorSpec([devices, 2], tf.int64)
        for is_early in (False, True):
            which: dict[str, Any] = {"is_early": is_early, "task_name": task_name}
            if self._lanes:
                differentiate = functools.partial(self._differentiate, **which)
                self._rounds[task_name, is_early] = self._lanes.round(differentiate, spec)
                continue
            # It has no all-reduce, so hosts need not run it equally often.
            backward = self._graphs.program(
                functools.partial(self.backward, **which),
                [*self._model.weights.values(), *self.sums],
            )
            work = functools.partial(self._on_each_replica, backward)
            signature = [spec] * devices, counts, keys, tf.TensorSpec([])
            self._rounds[task_name, is_early] = self._graphs.graph(work, *signature)

    @contextlib.contextmanager
    def _explaining_precision(self) -> Iterator[None]:
        try:
            yield
        except TypeError as error:
            if (precision := self.precision) == "float32" or precision not in str(error):
                raise
            raise UserError(
                f"train.precision is {precision}, which this model cannot use: {error} A layer "
                "must cast its weights to the type of its input."
            ) from None

    def compute(self, step: Step, number: int, loss_scale: float) -> Gradient:
        """Returns the gradient of the step `number`, counted from 1.

        Every host must call this, even one with no batch.
        """
        task_name, rounds = self.accumulate(step, number, loss_scale)
        nothing = np.zeros([len(self.metric_names[task_name]), 2])
        own = sum((each.numpy() for each in rounds), nothing)
        sums = self._replicas.gather(own).sum(axis=0).tolist()
        weight = sums[self.metric_names[task_name].index("loss")][1]
        scale = 1 / (self.scale_of(loss_scale) * (weight or 1))
        values, norms = self._collect(tf.constant(scale, tf.float32))
        norm = float(self._strategy.experimental_local_results(norms)[0])
        metrics, is_finite = self.reported(task_name, sums, norm)
        return Gradient(values if metrics else None, metrics, is_finite)

    def accumulate(self, step: Step, number: int, loss_scale: float) -> tuple[str, list[tf.Tensor]]:
        """Adds this host's part of a step to the sums, and does not wait for the devices.

        Returns the step's task, and the metrics of each round of micro-batches as [names, 2].
        """
        (task_name, _), size = self._sampler[number - 1], self._round_size
        return task_name, [
            self._add(
                task_name,
                step.batches[at:][:size],
                step.counts[at:][:size],
                at,
                number,
                self.scale_of(loss_scale),
            )
            for at in range(0, len(step.batches), size)
        ]

    def scale_of(self, loss_scale: float) -> float:
        """Returns the factor on the loss, which only float16 needs."""
        return loss_scale if self.precision == "float16" else 1.0

    def reported(
        self, task_name: str, sums: Sequence[Sequence[float]], norm: float
    ) -> tuple[dict[str, Metric], bool]:
        """Returns a step's metrics, of which a skipped one has none, and whether it was finite."""
        pairs = zip(self.metric_names[task_name], sums, strict=True)
        metrics = {name: Metric(*pair) for name, pair in pairs}
        total, weight = metrics["loss"]
        if not (is_finite := math.isfinite(total + norm)) or not weight:
            return {}, is_finite
        metrics["gradient_norm"] = Metric(norm, 1.0)
        prefix = "" if task_name == MAIN else f"{task_name}/"
        return {prefix + name: each for name, each in metrics.items()}, True

    def _add(
        self,
        task_name: str,
        batches: list[Batch],
        counts: list[int],
        first: int,
        step: int,
        loss_scale: float,
    ) -> tf.Tensor:
        """Runs a batch on each device or in each lane, and returns the sums of their metrics.

        A device that is left over runs the first batch again, with none of its rows counted.
        """
        replicas, seed = self._replicas, self._p.train.seed
        spare = max(replicas.devices - len(batches), 0)
        numbers = np.arange(first, first + len(batches) + spare) * replicas.hosts + replicas.host
        with tf.device("CPU"):  # To make them on a GPU, the host would wait for it.
            rest = (
                tf.constant(counts + [0] * spare),
                tf.constant([[seed << 32 | number, step] for number in numbers], tf.int64),
                tf.constant(loss_scale, tf.float32),
            )
        try:
            graph = self._rounds[task_name, step > 0 and _freezing.is_early(self._p.train, step)]
            return graph(batches + batches[:1] * spare, *rest)
        except (tf.errors.ResourceExhaustedError, MemoryError):
            shutdown.skip_cleanup()  # After this, XLA's destructors can corrupt the heap.
            size, advice = self._advice(task_name, batches[0])
            raise OutOfMemory(f"out of memory on a batch of {size}: {advice}", task_name) from None

    def _on_each_replica(
        self,
        backward: Callable[..., tf.Tensor],
        batches: Sequence[Batch],
        counts: tf.Tensor,
        keys: tf.Tensor,
        loss_scale: tf.Tensor,
    ) -> tf.Tensor:
        def arguments(context: Any) -> tuple[Any, ...]:
            own = context.replica_id_in_sync_group % len(batches)
            return batches[own], counts[own], keys[own], loss_scale

        dealt = self._strategy.experimental_distribute_values_from_function(arguments)
        metrics = self._strategy.run(backward, dealt)
        return tf.add_n(self._strategy.experimental_local_results(metrics))

    def backward(
        self,
        batch: Batch,
        count: tf.Tensor,
        key: tf.Tensor,
        loss_scale: tf.Tensor,
        is_early: bool = False,
        task_name: str = MAIN,
    ) -> tf.Tensor:
        """Adds to this replica's sums. Returns the metrics as [names, 2]."""
        metrics, gradients = self._differentiate(batch, count, key, loss_scale, is_early, task_name)
        for total, gradient in zip(self.sums, gradients, strict=True):
            if gradient is not None:
                total.assign_add(gradient, read_value=False)
        return metrics

    def _differentiate(
        self,
        batch: Batch,
        count: tf.Tensor,
        key: tf.Tensor,
        loss_scale: tf.Tensor,
        is_early: bool,
        task_name: str,
    ) -> tuple[tf.Tensor, list[tf.Tensor | None]]:
        """Returns a batch's metrics, and the gradient of each trained weight that has one."""
        if task_name in self._features:
            batch = self._features[task_name](batch)
        values = tf.cast(batch.features.values, self.precision)
        features = batch.features._replace(values=values)
        fixed = _freezing.fixed(self._p.train, self._model.weights, is_early)
        with (
            self._noisy_weights(key),
            holding_fixed(fixed, self._strategy.experimental_local_results),
            starting_from(self._frozen.kept_in(batch, features) if self._frozen else None),
        ):
            with tf.GradientTape() as tape:
                each_row = self._model.of_task(task_name).task.loss(
                    features, batch.labels_with_columns(), Seed(key)
                )
                metrics = added_up(each_row, count)
                scaled = metrics["loss"].total * loss_scale
            self._refuse_untracked(tape.watched_variables())
            self._refuse_unadapted(tape.watched_variables())
            gradients = tape.gradient(scaled, self._weights)
        self.metric_names[task_name] = list(metrics)
        return tf.stack([tf.stack(metric) for metric in metrics.values()]), [
            None if gradient is None or (is_early and waits) else tf.convert_to_tensor(gradient)
            for gradient, waits in zip(gradients, self._start_frozen, strict=True)
        ]

    def _refuse_untracked(self, used: Sequence[tf.Variable]) -> None:
        """Raises UserError if the loss reads a trainable variable that no checkpoint would hold."""
        weights = list(self._model.weights.values())
        copies = self._strategy.experimental_local_results
        tracked = {id(copy) for each in weights for copy in (each, *copies(each))}
        for variable in (each for each in used if id(each) not in tracked):
            raise UserError(
                f"the loss uses a trainable variable, {variable.name} of shape {variable.shape}, "
                "that would be neither trained nor saved. Make each weight in a constructor, with "
                "asrkit.core.weight, and keep it in an attribute of a Layer, Head or Task."
            )

    def _refuse_unadapted(self, used: Sequence[tf.Variable]) -> None:
        """Raises UserError if the loss has read an adapted matrix without its change."""
        weights, ids = self._model.weights, set(map(id, used))
        for name in filter(None, map(matrix_of, weights)):
            copies = (weights[name], *self._strategy.experimental_local_results(weights[name]))
            if ids.intersection(map(id, copies)):
                raise UserError(
                    f"train.lora cannot adapt {name}, which its layer reads where LoRA cannot "
                    "reach, as in a tf.function that has been traced already or that takes it as "
                    "an argument. Add it to train.freeze or to train.lora.full_weights."
                )

    @contextlib.contextmanager
    def _noisy_weights(self, key: tf.Tensor) -> Iterator[None]:
        """Within the block, this replica's matrices have variational noise (Graves 2011)."""
        p = self._p.train
        noisy = [each for each in self._weights if p.weight_noise and each.shape.rank > 1]
        clean = [tf.identity(each) for each in noisy]
        for number, (each, value) in enumerate(zip(noisy, clean, strict=True)):
            noise = tf.random.stateless_normal(each.shape, Seed(key).fold(f"noise {number}").tensor)
            scale = tf.where(key[1] > p.weight_noise_after_steps, p.weight_noise, 0.0)
            each.assign(value + scale * noise, read_value=False)
        yield
        for each, value in zip(noisy, clean, strict=True):
            each.assign(value, read_value=False)

    def drain(self) -> tf.Tensor:
        """Returns this replica's sums as one vector, and empties them."""
        gradient = tf.concat([tf.reshape(each, [-1]) for each in self.sums], 0)
        for each in self.sums:
            each.assign(tf.zeros(each.shape), read_value=False)
        return gradient

    def _reduce(self, scale: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Empties the sums, and returns the clipped gradient and its norm before clipping."""
        replica = tf.distribute.get_replica_context()
        gradient = scale * replica.all_reduce(tf.distribute.ReduceOp.SUM, self.drain())
        return clipped(gradient, self._p.train.clip_norm)

    def _advice(self, task_name: str, batch: Batch) -> tuple[str, str]:
        """Returns words for a batch's size, and for how to make it smaller."""
        rows, frames, bins = batch.features.values.shape
        unit = "samples" if bins == 1 else "frames"  # A waveform is one value at a time.
        size = f"{rows:,} x {frames:,} {unit}, with {batch.labels.values.shape[1]:,} tokens each"
        key = input_key(task_name)
        if rows == 1:
            return size, f"lower {key}.max_seconds."
        seconds = self._p.Get(key).micro_batch_seconds
        return size, f"lower {key}.micro_batch_seconds, which is {seconds:g}."
