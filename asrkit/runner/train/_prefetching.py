"""Loads each step, and copies it to the devices, while they work on the one before."""

import contextlib
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from asrkit.core import Batch, Step
from asrkit.runner.cluster._devices import Replicas


def prefetched(
    steps: Generator[Step, None, None], replicas: Replicas
) -> Generator[Step, None, None]:
    """Yields the steps. Another thread advances `steps`, and so does any padding or packing."""

    def on_its_device(number: int, batch: Batch) -> Batch:
        with tf.device(replicas.device_names[number % replicas.devices]):
            return tf.nest.map_structure(tf.identity, batch)

    def load() -> Step | None:
        step = next(steps, None)
        if step is None or replicas.kind == "TPU":
            return step
        return step._replace(batches=[on_its_device(*each) for each in enumerate(step.batches)])

    with contextlib.closing(steps), ThreadPoolExecutor(1) as pool:
        coming = pool.submit(load)
        while step := coming.result():
            coming = pool.submit(load)
            yield step
