"""`train.parallel_micro_batches`: lanes in which a CPU runs several micro-batches at once.

A small model's kernels are too short for cores to share well, where whole micro-batches are not.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import tensorflow as tf

from asrkit._base.parallel import cores
from asrkit.core import Batch, RunParams
from asrkit.core._graphs import compiled
from asrkit.core._train_params import parallel_micro_batches_of
from asrkit.ops._library import leaving_cores
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.train._replica_graph import uses_xla


def lanes_of(p: RunParams, replicas: Replicas) -> int:
    """Returns the parts that a device's share of a step is to have, whatever the cores."""
    is_one_cpu = replicas.kind == "CPU" and replicas.hosts * replicas.devices == 1
    return parallel_micro_batches_of(p.train) if is_one_cpu and not uses_xla(p, replicas) else 1


def running_at_once(p: RunParams, replicas: Replicas, weights: Iterable[tf.Variable]) -> int:
    """Returns the lanes that can run together: one, if the loss may write to a variable."""
    may_write = p.train.weight_noise or not all(each.trainable for each in weights)
    return 1 if may_write else min(lanes_of(p, replicas), cores())


class Lanes:
    """Differentiates micro-batches on several threads, and adds to the sums in a fixed order."""

    def __init__(self, count: int, sums: Sequence[tf.Variable]) -> None:
        self._count, self._sums, self._pool = count, sums, ThreadPoolExecutor(count - 1)
        self._sizes = [each.shape.num_elements() for each in sums]
        self._add = compiled(self._add_to_sums, tf.TensorSpec([sum(self._sizes)]))

    def round(self, differentiate: Callable[..., Any], batch_spec: Any) -> Callable[..., tf.Tensor]:
        """Returns a function that runs a batch in each lane, and gives the sums of their metrics.

        `differentiate` gives a batch's metrics, and a gradient or None for each of the sums.
        """

        def work(*arguments: Any) -> tuple[tf.Tensor, tf.Tensor]:
            with leaving_cores(self._count - 1):
                metrics, gradients = differentiate(*arguments)
            pairs = zip(gradients, self._sizes, strict=True)
            parts = [tf.zeros(n) if x is None else tf.reshape(x, [n]) for x, n in pairs]
            return metrics, tf.concat(parts, 0)

        count, key = tf.TensorSpec([], tf.int32), tf.TensorSpec([2], tf.int64)
        graph = compiled(work, batch_spec, count, key, tf.TensorSpec([]))

        def run(batches: Sequence[Batch], counts: Any, keys: Any, loss_scale: Any) -> tf.Tensor:
            graph.get_concrete_function()  # So that only this thread traces.
            first, *others = ((x, counts[at], keys[at], loss_scale) for at, x in enumerate(batches))
            futures = [self._pool.submit(graph, *each) for each in others]
            try:
                results = [graph(*first), *(each.result() for each in futures)]
            finally:
                wait(futures)
            for _, gradient in results:
                self._add(gradient)
            return tf.add_n([metrics for metrics, _ in results])

        return run

    def _add_to_sums(self, gradient: tf.Tensor) -> None:
        for total, part in zip(self._sums, tf.split(gradient, self._sizes), strict=True):
            total.assign_add(tf.reshape(part, total.shape), read_value=False)
