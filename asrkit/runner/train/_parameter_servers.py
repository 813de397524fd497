"""Asynchronous training: the weights and their optimizer, spread over parameter servers.

A server is a bare tf.distribute.Server. Every client builds the same small graph, whose variables
are then shared because their names match. Workers read their own input and push their own updates,
so nothing waits for a dead worker. They report each step to the first server through a queue.
"""

import contextlib
import json
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import RunError
from asrkit._store.model import count_parameters
from asrkit.core import TrainParams
from asrkit.runner.train import _freezing
from asrkit.runner.train._base_weights import BaseWeights
from asrkit.runner.train._groups import WeightGroups
from asrkit.runner.train._learner import Learner, Outcome, Skips
from asrkit.runner.train._optimizer import Optimizer, initial_state

_v1 = tf.compat.v1
_sessions: list[Any] = []  # Never closed, since that would wait for a server that has gone.

LINGER_SECONDS = 2
"""How long a server outlives the run, so that the workers learn that it has ended."""


def serve(address: str) -> Any:
    """Starts a parameter server, which takes no GPU and lasts as long as the process."""
    config = _v1.ConfigProto(device_count={"GPU": 0})
    return tf.distribute.Server({"ps": [address]}, "ps", 0, "grpc", config)


class _Session(_v1.Session):  # type: ignore[name-defined]
    """A session that repeats a request which the server refused as a duplicate of an earlier one.

    A server draws each request's id from a new generator with a 32-bit seed, and remembers 100,000
    ids. In the long run, about one request in 43,000 is refused.
    """

    def run(self, *arguments: Any) -> Any:
        while True:
            try:
                return super().run(*arguments)
            except tf.errors.AbortedError as error:
                if "RunGraph (Worker) request was received twice" not in error.message:
                    raise


def _connect(address: str, p: TrainParams) -> Any:
    """Returns a session on a server, for the default graph."""
    # The timeout is a last resort: `Peers` notices a lost server sooner.
    config = _v1.ConfigProto(operation_timeout_in_ms=int(2000 * p.peer_seconds))
    _sessions.append(_Session(f"grpc://{address}", config=config))
    return _sessions[-1]


class _Shard:
    """The graph of one server's weights and optimizer, with a session on that server."""

    def __init__(
        self, address: str, p: TrainParams, groups: WeightGroups, weights: Mapping[str, tf.Variable]
    ) -> None:
        self.size = count_parameters(_freezing.trained(p, weights))
        group_count = len(groups.rates(1))
        # Sorted, because variables are numbered as they are made, and all clients must agree.
        specs = sorted((k, v.shape, v.dtype) for k, v in initial_state(p, groups, weights))
        with tf.Graph().as_default():
            self.weights = {
                name: tf.Variable(tf.zeros(each.shape, each.dtype), each.trainable)
                for name, each in weights.items()
            }
            state = {name: tf.Variable(tf.zeros(shape, dtype)) for name, shape, dtype in specs}
            optimizer = Optimizer(p, groups, self.weights, state)
            self.variables = optimizer.variables
            self.inputs = [
                _v1.placeholder(tf.float32, shape) for shape in ([self.size], [group_count], [])
            ]
            self.updates = {
                is_early: self._update_op(optimizer, is_early) if self.size else tf.no_op()
                for is_early in sorted({False, _freezing.is_early(p, 1)})
            }
            self.session = _connect(address, p)

    def _update_op(self, optimizer: Optimizer, is_early: bool) -> tf.Tensor:
        """Returns a tensor whose evaluation applies the gradient, rates and step in `inputs`."""

        @tf.function(autograph=False)  # It puts the reads and writes in order.
        def update(gradient: tf.Tensor, rates: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
            optimizer.update(gradient, rates, step, is_early)
            return step

        traced = update.get_concrete_function(*self.inputs)
        # A rule may hold eager tensors, which a graph for another process must carry as constants.
        traced.set_external_captures(
            [
                x if tf.is_symbolic_tensor(x) else tf.constant(x.numpy())
                for x in traced.captured_inputs
            ]
        )
        return traced(*self.inputs)


class Shards:
    """A client's view of all servers. Each holds consecutive whole weights, about equal in size."""

    def __init__(
        self,
        addresses: Sequence[str],
        p: TrainParams,
        groups: WeightGroups,
        weights: Mapping[str, tf.Variable],
    ) -> None:
        sizes = np.array([each.shape.num_elements() for each in weights.values()])
        places = (np.cumsum(sizes) - sizes) * len(addresses) // sizes.sum()
        parts: dict[str, dict[str, tf.Variable]] = {}
        for place, (name, variable) in zip(places, weights.items(), strict=True):
            parts.setdefault(addresses[place], {})[name] = variable
        self._p, self.groups = p, groups
        self._shards = [_Shard(address, p, self.groups, part) for address, part in parts.items()]

    def assign(self, values: Mapping[str, tf.Variable]) -> None:
        """Initializes the servers' variables from values that have their checkpoint names."""
        for shard in self._shards:
            for name, variable in shard.variables.items():
                first_value = {variable.initializer.inputs[1]: values[name].numpy()}
                shard.session.run(variable.initializer, first_value)

    def state(self) -> dict[str, Any]:
        """Fetches the weights, slots and averages, by their checkpoint names."""
        return {k: v for each in self._shards for k, v in each.session.run(each.variables).items()}

    def weights(self) -> dict[str, Any]:
        """Fetches the weights alone."""
        return {k: v for each in self._shards for k, v in each.session.run(each.weights).items()}

    def update(self, gradient: NDArray[np.float32], step: int) -> None:
        """Sends each server its part of a gradient, [parameters], to apply as update `step`."""
        # Workers overshoot the last step a little, and a schedule need not reach beyond it.
        rates = list(self.groups.rates(min(step, self._p.max_steps)).values())
        parts = np.split(
            gradient, np.cumsum([shard.size for shard in self._shards[:-1]], dtype=int)
        )
        for shard, part in zip(self._shards, parts, strict=True):
            inputs = dict(zip(shard.inputs, (part, rates, step), strict=True))
            shard.session.run(shard.updates[_freezing.is_early(self._p, step)], inputs)


class ControlChannel:
    """Carries the first server's notice to the workers, and their reports back to it."""

    def __init__(self, address: str, p: TrainParams, workers: int) -> None:
        self.is_closed = False  # Whether this process has learnt that the run is over.
        with tf.Graph().as_default():
            self._notice = tf.Variable("", name="notice")
            self._is_posted = _v1.is_variable_initialized(self._notice)
            # It is short, so that the workers pause while a checkpoint is written.
            reports = tf.queue.FIFOQueue(workers, tf.string, [[]], shared_name="reports")
            self._report = _v1.placeholder(tf.string, [])
            self._send = reports.enqueue(self._report)
            self._receive = reports.dequeue_many(reports.size())
            self._close = reports.close(cancel_pending_enqueues=True)
            self._session = _connect(address, p)

    def post(self, **notice: Any) -> None:
        """Replaces the notice, which is a JSON object."""
        initializer = self._notice.initializer
        self._session.run(initializer, {initializer.inputs[1]: json.dumps(notice)})

    def notice(self) -> dict[str, Any]:
        """Returns the latest notice."""
        return json.loads(self._session.run(self._notice))

    def has_notice(self) -> bool:
        return bool(self._session.run(self._is_posted))

    def first_notice(self) -> dict[str, Any] | None:
        """Waits for a notice and returns it, or None if the run ends first."""
        while not (self.is_closed or self.has_notice()):
            time.sleep(0.1)
        return None if self.is_closed else self.notice()

    def send(self, report: Outcome | int) -> None:
        """Reports a step's outcome, or a signal's number, or with 0 that the sender is alive."""
        try:
            self._session.run(self._send, {self._report: json.dumps(report)})
        except tf.errors.CancelledError:
            self.is_closed = True
        except tf.errors.DeadlineExceededError:  # The first server is busy with its files.
            pass

    def receive(self) -> list[Outcome | int]:
        """Returns the reports that have arrived, without waiting."""
        reports = [json.loads(each) for each in self._session.run(self._receive)]
        return [each if isinstance(each, int) else Outcome.from_json(each) for each in reports]

    def close(self) -> None:
        """Ends the run for the workers, which find out when they next report."""
        self._session.run(self._close)

    @contextlib.contextmanager
    def heartbeat(self) -> Iterator[None]:
        """Reports twice a second, within the block, that this worker is alive."""

        def beat() -> None:
            with contextlib.suppress(tf.errors.OpError):  # `_health` reports a lost server.
                while not (self.is_closed or stopped.wait(0.5)):
                    self.send(0)

        stopped = threading.Event()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stopped.set()


class ServerLearner(Learner):
    """The first server's learner, whose steps are those that the workers report."""

    def __init__(
        self,
        p: TrainParams,
        groups: WeightGroups,
        base: BaseWeights,
        addresses: Sequence[str],
        channel: ControlChannel,
        fingerprint: Mapping[str, int],
    ) -> None:
        self._p, self._channel, self._fingerprint = p, channel, fingerprint
        self.groups, self._mark, weights = groups, base.mark, base.others
        self._shards = Shards(addresses, p, groups, weights)
        state = {name: tf.Variable(value) for name, value in initial_state(p, self.groups, weights)}
        self.variables = Optimizer(p, self.groups, weights, state).variables | base.mark

    def steps(self, numbers: range, skips: Skips) -> Generator[Outcome | None, None, None]:
        self._shards.assign(self.variables)
        step, last_report_at = numbers.start, time.monotonic()
        while True:
            self._channel.post(step=step, fingerprint=self._fingerprint)
            reports = self._channel.receive()
            for report in reports:
                if isinstance(report, int):
                    self.signal = self.signal or report
                else:
                    step += 1
                    yield report
            yield None
            if reports:
                last_report_at = time.monotonic()
            elif time.monotonic() - last_report_at > self._p.peer_seconds:
                raise RunError(
                    f"no worker has been heard from for {self._p.peer_seconds:g} s "
                    "(train.peer_seconds)"
                )
            else:
                time.sleep(0.02)

    def state(self) -> Mapping[str, Any]:
        return self._shards.state() | self._mark
