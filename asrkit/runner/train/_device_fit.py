"""`train.fit_device`: the precision and the largest micro-batch that suit a GPU or TPU."""

import bisect
import contextlib
import logging
from collections.abc import Callable, Collection, Generator
from typing import NamedTuple, TypeVar

import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._store.device_choices import DeviceChoices
from asrkit._store.model import Model
from asrkit._store.multi_task import input_key
from asrkit.core import Batch, Feed, RunParams, Step
from asrkit.core._train_params import cache_gigabytes_of, fit_device_of
from asrkit.runner.cluster._devices import Replicas
from asrkit.runner.train._gradients import Gradients, OutOfMemory
from asrkit.runner.train._prefetching import prefetched
from asrkit.runner.train._replica_graph import uses_xla
from asrkit.runner.train._task_sampling import TaskFeeds

_log = logging.getLogger(__name__)

_T = TypeVar("_T")
Steps = Generator[Step, bool | None, None]

_SIZES = [float(f"{2 ** (quarter / 4):.3g}") for quarter in range(64, -1, -1)]  # In seconds.


def fits_device(p: RunParams, replicas: Replicas) -> bool:
    """Returns whether a run makes these choices."""
    chosen = fit_device_of(p.train)
    return replicas.kind != "CPU" and uses_xla(p, replicas) if chosen is None else chosen


class Record(NamedTuple):
    """Where a process keeps its choices, and what they must leave alone."""

    file: AnyPath
    given_keys: Collection[str] = ()  # Those that the user's overrides set.
    is_resumed: bool = False


class DeviceFit:
    """Brings a run's steps and its gradients together, in sizes that the devices can hold.

    With no record, it chooses nothing, and a batch that does not fit is an error.
    """

    def __init__(
        self,
        p: RunParams,
        model: Model,
        feeds: TaskFeeds,
        replicas: Replicas,
        record: Record | None = None,
    ) -> None:
        self._p, self._model, self._feeds, self._replicas = p, model, feeds, replicas
        self._record, self._seconds = record, dict[str, float]()
        self._precision: str = p.train.precision
        self.gradients = self._choose(record) if record else self._new_gradients()

    def dry_run(self) -> None:
        """Shows that the costliest batches fit, or makes them smaller until they do."""
        while True:
            try:
                return self.gradients.dry_run(self._feeds.costliest_batches(), self._seconds)
            except OutOfMemory as error:
                self._shrink(error)

    def steps(self, numbers: range) -> Steps:
        """Yields these steps. If it is sent True, it yields the same one again, divided anew."""
        # A cache's feed runs the model, whose weights are lent out between steps.
        is_early = uses_xla(self._p, self._replicas) and not cache_gigabytes_of(self._p.train)
        while numbers:
            steps = self._feeds.steps(numbers)
            with contextlib.closing(
                prefetched(steps, self._replicas) if is_early else steps
            ) as own:
                for step in own:
                    if (yield step):
                        break
                    numbers = numbers[1:]

    def attempt(self, work: Callable[[Step], _T], step: Step, steps: Steps) -> _T:
        """Returns `work(step)`, in smaller micro-batches if need be. `steps` gave that step."""
        while True:
            try:
                return work(step)
            except OutOfMemory as error:
                self._shrink(error)
                step = steps.send(True)

    def _new_gradients(self) -> Gradients:
        features = self._feeds.device_features()
        return Gradients(self._p, self._model, self._replicas, self._precision, features)

    def _choose(self, record: Record) -> Gradients:
        p, kept = self._p, DeviceChoices.read(record.file)
        is_free = "train.precision" not in record.given_keys and p.train.precision == "float32"
        if kept and kept.devices == self._replicas.description:
            self._precision = kept.precision if is_free else p.train.precision
        elif is_free and self._replicas.has_bfloat16 and (kept or not record.is_resumed):
            self._precision, kept = "bfloat16", None
        else:
            kept = None
        gradients = self._new_gradients()
        try:
            self._size_batches(gradients, kept)
        except (UserError, TypeError, ValueError, tf.errors.OpError) as error:
            if self._precision == p.train.precision:
                raise
            self._precision, cause = "float32", str(error).strip().splitlines()[-1]
            self._size_batches(gradients := self._new_gradients(), None)
            _log.warning("this model cannot use bfloat16, so it trains in float32: %s", cause)
        sizes = ", ".join(
            f"{input_key(k)}.micro_batch_seconds:{x:g}" for k, x in self._seconds.items()
        )
        verb = "Keeping" if kept else "Choosing"
        _log.info("%s train.precision:%s%s", verb, self._precision, sizes and f", {sizes}")
        self._save()
        return gradients

    def _size_batches(self, gradients: Gradients, kept: DeviceChoices | None) -> None:
        assert self._record
        for name, feed in self._feeds.feeds.items():
            is_given = f"{input_key(name)}.micro_batch_seconds" in self._record.given_keys
            if is_given or not feed.with_micro_batch_seconds(1):
                gradients.dry_run({name: feed.costliest_batch()})
            elif kept and name in kept.micro_batch_seconds:
                self._resize(name, kept.micro_batch_seconds[name])
            else:
                self._resize(name, _largest_that_fits(gradients, name, feed))

    def _shrink(self, error: OutOfMemory) -> None:
        """Takes the next smaller size of a task's micro-batches, or raises if there is none."""
        if (name := error.task_name) not in self._seconds:
            raise error
        smaller = _distinct_sizes(self._feeds.feeds[name], self._seconds[name])[1:]
        if not smaller:
            raise error
        self._resize(name, seconds := smaller[0])
        _log.warning(
            "memory ran out, so %s.micro_batch_seconds is now %g", input_key(name), seconds
        )
        self.gradients.clear()
        self._save()

    def _resize(self, name: str, seconds: float) -> None:
        self._seconds[name] = seconds
        self._feeds.feeds[name] = _resized(self._feeds.feeds[name], seconds)

    def _save(self) -> None:
        assert self._record
        choices = DeviceChoices(self._replicas.description, self._precision, self._seconds)
        choices.write(self._record.file)


def _resized(feed: Feed, seconds: float) -> Feed:
    resized = feed.with_micro_batch_seconds(seconds)
    assert resized
    return resized


def _distinct_sizes(feed: Feed, most: float) -> list[float]:
    """Returns, from the largest down, the least size that gives each different costliest batch."""

    def shape(batch: Batch) -> tuple[int, ...]:
        return (*batch.features.values.shape, *batch.labels.values.shape)

    sizes = [most, *(each for each in _SIZES if each < most)]
    least = {shape(_resized(feed, each).costliest_batch()): each for each in sizes}
    return sorted(least.values(), reverse=True)


def _largest_that_fits(gradients: Gradients, task_name: str, feed: Feed) -> float:
    """Tries a replica's whole share of a step, and then bisects. Each try is a compilation."""

    def fits(seconds: float) -> bool:
        try:
            gradients.dry_run({task_name: _resized(feed, seconds).costliest_batch()}, [task_name])
        except OutOfMemory:
            gradients.clear()
            if seconds == sizes[-1]:
                raise
            return False
        return True

    sizes = _distinct_sizes(feed, _SIZES[0])
    return sizes[0 if fits(sizes[0]) else bisect.bisect_left(sizes, True, 1, key=fits)]
