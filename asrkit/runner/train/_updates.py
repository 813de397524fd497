"""The second half of a step, kept on the devices: the reduction, the clip and the update."""

import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from asrkit.core import Metric, RunParams, Step
from asrkit.optimizers import UpdateRule
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.train import _freezing
from asrkit.runner.train._gradients import Gradients, clipped
from asrkit.runner.train._groups import WeightGroups
from asrkit.runner.train._optimizer import Optimizer
from asrkit.runner.train._replica_graph import ReplicaGraphs, replica_number
from asrkit.runner.train._sharding import Shard

_log = logging.getLogger(__name__)

_BUCKET_VALUES = 2**23  # 32 MB, which is enough to hide the delay of a reduction.


class DeviceUpdates:
    """Ends each step in one graph. The host waits for it once, to read the metrics.

    So the devices decide for themselves whether a step is skipped.
    """

    def __init__(
        self,
        p: RunParams,
        replicas: Replicas,
        groups: WeightGroups,
        shards: Sequence[Shard],
        gradients: Gradients,
    ) -> None:
        """`shards` has one for each of this host's replicas, or one that each has a copy of."""
        self._p, self._replicas, self._groups, self._shards = p, replicas, groups, shards
        self._gradients, self._is_sharded = gradients, shards[0].owner is not None
        self._graphs = ReplicaGraphs(p, replicas)
        self._drain = self._graphs.program(lambda: buckets_of(gradients.drain()), gradients.sums)
        self._adopt = self._graphs.program(self._assign_trained, gradients.trained.values())
        self._finishes = functools.cache(self._make_finish)
        self._updates = functools.cache(self._make_update)
        self._is_compiled = self._graphs.compiles and all(
            _compiles(rule, gradients.trained[name].shape)
            for name, rule in groups.own_rules().items()
        )

    def take_step(
        self, step: Step, number: int, updates: int, loss_scale: float
    ) -> tuple[dict[str, Metric], bool]:
        """Makes step `number` the run's `updates`-th update. Every host must call this.

        Returns the step's metrics, and whether its loss and gradient were finite.
        """
        gradients = self._gradients
        task_name, rounds = gradients.accumulate(step, number, loss_scale)
        finish = self._finishes(task_name, _freezing.is_early(self._p.train, number))
        values = [gradients.scale_of(loss_scale), updates, *self._groups.rates(number).values()]
        with tf.device("CPU"):
            scalars = tf.constant(values, tf.float32)
        totals = tf.add_n(rounds or [tf.zeros([len(gradients.metric_names[task_name]), 2])])
        *sums, (norm, _) = finish(totals, scalars).numpy().tolist()
        return gradients.reported(task_name, sums, norm)

    def _make_finish(self, task_name: str, is_early: bool) -> Callable[..., tf.Tensor]:
        names, replicas = self._gradients.metric_names[task_name], self._replicas

        def on_replica(totals: tf.Tensor, scalars: tf.Tensor) -> tf.Tensor:
            if replicas.hosts > 1:  # Each of a host's replicas has all of its sums.
                is_first = replica_number() % replicas.devices == 0
                (totals,) = self._reduced([totals if is_first else tf.zeros_like(totals)])
            own = replica_number() % replicas.devices if self._is_sharded else 0
            buckets = self._reduced(self._drain())
            norm, *weights = self._updates(own, is_early)(
                buckets, totals[names.index("loss")], scalars
            )
            if self._is_sharded:
                self._adopt(self._reduced(weights))
            return tf.concat([totals, tf.fill([1, 2], norm)], 0)

        def finish(*arguments: tf.Tensor) -> tf.Tensor:
            strategy = replicas.strategy
            return strategy.experimental_local_results(strategy.run(on_replica, arguments))[0]

        scalars = tf.TensorSpec([2 + len(self._groups.rates(1))])
        return self._graphs.graph(finish, tf.TensorSpec([len(names), 2]), scalars)

    def _reduced(self, buckets: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        replica = tf.distribute.get_replica_context()
        return [replica.all_reduce(tf.distribute.ReduceOp.SUM, each) for each in buckets]

    def _make_update(self, place: int, is_early: bool) -> Callable[..., list[tf.Tensor]]:
        shard = self._shards[place]
        update = functools.partial(self.update, shard, is_early)
        if not self._is_compiled:
            return update
        # A shard's program is its replica's alone, so it has no other to wait for.
        graphs = ReplicaGraphs(self._p, self._replicas) if self._is_sharded else self._graphs
        return graphs.program(update, (shard.weights | shard.state).values())

    def update(
        self,
        shard: Shard,
        is_early: bool,
        buckets: list[tf.Tensor],
        loss: tf.Tensor,
        scalars: tf.Tensor,
    ) -> list[tf.Tensor]:
        """Updates one replica's variables from the sums of all, unless the step is to be skipped.

        Returns the gradient's norm. If the shard is this replica's own, buckets follow that have
        its new weights, and zeros for the others'.
        """
        (total, weight), (loss_scale, updates) = tf.unstack(loss), tf.unstack(scalars[:2])
        scale = 1 / (loss_scale * tf.where(tf.equal(weight, 0), 1.0, weight))
        gradient, norm = clipped(scale * tf.concat(buckets, 0), self._p.train.clip_norm)
        trained = self._gradients.trained
        parts = zip(trained, _split(gradient, trained), strict=True)
        own = [part for name, part in parts if name in shard.weights]
        changing = [x for name, x in shard.weights.items() if name in trained]
        changing += shard.state.values()
        before = [each.read_value() for each in changing]
        optimizer = Optimizer(self._p.train, self._groups, shard.weights, shard.state)
        optimizer.update(tf.concat(own, 0) if own else gradient[:0], scalars[2:], updates, is_early)
        # A select, since for a branch a GPU would ask the host.
        is_usable = tf.math.is_finite(total) & tf.math.is_finite(norm) & tf.not_equal(weight, 0)
        for variable, old in zip(changing, before, strict=True):
            variable.assign(tf.where(is_usable, variable, old), read_value=False)
        if not self._is_sharded:
            return [norm]
        values = (x if name in shard.weights else tf.zeros(x.shape) for name, x in trained.items())
        return [norm, *buckets_of(tf.concat([tf.reshape(each, [-1]) for each in values], 0))]

    def _assign_trained(self, buckets: list[tf.Tensor]) -> list[tf.Tensor]:
        trained = self._gradients.trained
        for weight, part in zip(
            trained.values(), _split(tf.concat(buckets, 0), trained), strict=True
        ):
            weight.assign(tf.reshape(part, weight.shape), read_value=False)
        return []


def _compiles(rule: UpdateRule, shape: tf.TensorShape) -> bool:
    """Returns whether XLA has all the ops of an update rule, and says so if it does not."""
    weight = tf.Variable(tf.ones(shape))
    slots = {name: tf.Variable(value) for name, value in rule.slots(weight).items()}

    @tf.function(autograph=False, jit_compile=True)
    def update(x: tf.Tensor) -> None:
        rule.update(weight, x * weight, slots, x, x)

    try:
        update.experimental_get_compiler_ir(tf.ones([]))(stage="hlo")
    except (ValueError, tf.errors.OpError):
        _log.warning("XLA cannot compile %s, so updates are slower", type(rule).__name__)
        return False
    return True


def buckets_of(vector: tf.Tensor) -> list[tf.Tensor]:
    count = math.ceil(vector.shape[0] / _BUCKET_VALUES)
    return tf.split(vector, np.diff(np.arange(count + 1) * vector.shape[0] // count))


def _split(vector: tf.Tensor, weights: Mapping[str, tf.Variable]) -> list[tf.Tensor]:
    return tf.split(vector, [each.shape.num_elements() for each in weights.values()])
