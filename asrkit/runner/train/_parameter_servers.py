"""Asynchronous training: the weights and their optimizer, spread over parameter servers.

A server is a bare tf.distribute.Server. Every client builds the same small graph, whose variables
are then one and the same by their names. Workers read their own input and push their own updates,
so nothing waits for one that has died. They tell the first server of each step through a queue.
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
from asrkit.runner.train._learner import Learner, Outcome, Skips
from asrkit.runner.train._optimizer import Optimizer, rates

_v1 = tf.compat.v1
_sessions: list[Any] = []  # Never closed, since that would wait for a server that has gone.

LINGER_SECONDS = 2
"""How long a server outlives the run, so that the workers hear of its end."""


def serve(address: str) -> Any:
    """It takes no GPU, and lasts as long as the process."""
    config = _v1.ConfigProto(device_count={"GPU": 0})
    return tf.distribute.Server({"ps": [address]}, "ps", 0, "grpc", config)


class _Session(_v1.Session):  # type: ignore[name-defined]
    """Repeats a request that a server mistook for an earlier one, and so did not run.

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
    """For the default graph. The limit is a last resort: `_health` notices a lost server sooner."""
    config = _v1.ConfigProto(operation_timeout_in_ms=int(2000 * p.peer_seconds))
    _sessions.append(_Session(f"grpc://{address}", config=config))
    return _sessions[-1]


class _Shard:
    def __init__(self, address: str, p: TrainParams, weights: Mapping[str, tf.Variable]) -> None:
        self.size = count_parameters(_freezing.trained(p, weights))
        with tf.Graph().as_default():
            self.weights = {
                name: tf.Variable(tf.zeros(each.shape), each.trainable)
                for name, each in weights.items()
            }
            optimizer = Optimizer(p, self.weights)
            self.variables = optimizer.variables()
            self.inputs = [
                _v1.placeholder(tf.float32, shape) for shape in ([self.size], [], [], [])
            ]

            @tf.function(autograph=False)  # It puts the reads and writes in order.
            def update(*inputs: tf.Tensor) -> tf.Tensor:
                optimizer.update(*inputs)
                return inputs[-1]

            self.update = update(*self.inputs) if self.size else tf.no_op()
            self.session = _connect(address, p)


class Shards:
    """Each server has a run of whole variables, of about the same size."""

    def __init__(
        self, addresses: Sequence[str], p: TrainParams, weights: Mapping[str, tf.Variable]
    ) -> None:
        sizes = np.array([each.shape.num_elements() for each in weights.values()])
        places = (np.cumsum(sizes) - sizes) * len(addresses) // sizes.sum()
        parts: dict[str, dict[str, tf.Variable]] = {}
        for place, (name, variable) in zip(places, weights.items(), strict=True):
            parts.setdefault(addresses[place], {})[name] = variable
        self._p, self._shards = p, [_Shard(address, p, part) for address, part in parts.items()]

    def assign(self, values: Mapping[str, tf.Variable]) -> None:
        for shard in self._shards:
            for name, variable in shard.variables.items():
                first_value = {variable.initializer.inputs[1]: values[name].numpy()}
                shard.session.run(variable.initializer, first_value)

    def state(self) -> dict[str, Any]:
        return {k: v for each in self._shards for k, v in each.session.run(each.variables).items()}

    def weights(self) -> dict[str, Any]:
        return {k: v for each in self._shards for k, v in each.session.run(each.weights).items()}

    def update(self, gradient: NDArray[np.float32], step: int) -> None:
        parts = np.split(
            gradient, np.cumsum([shard.size for shard in self._shards[:-1]], dtype=int)
        )
        for shard, part in zip(self._shards, parts, strict=True):
            values = (part, *rates(self._p, step), step)
            shard.session.run(shard.update, dict(zip(shard.inputs, values, strict=True)))


class ControlChannel:
    """What the first server and the workers tell each other."""

    def __init__(self, address: str, p: TrainParams, workers: int) -> None:
        self.is_closed = False  # As far as this worker has heard.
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
        initializer = self._notice.initializer
        self._session.run(initializer, {initializer.inputs[1]: json.dumps(notice)})

    def notice(self) -> dict[str, Any]:
        return json.loads(self._session.run(self._notice))

    def first_notice(self) -> dict[str, Any] | None:
        """None if the run has ended first."""
        while not (self.is_closed or self._session.run(self._is_posted)):
            time.sleep(0.1)
        return None if self.is_closed else self.notice()

    def send(self, report: Outcome | int) -> None:
        """A step, or the number of a signal. The number 0 only says that the sender is alive."""
        try:
            self._session.run(self._send, {self._report: json.dumps(report)})
        except tf.errors.CancelledError:
            self.is_closed = True
        except tf.errors.DeadlineExceededError:  # The first server is busy with its files.
            pass

    def receive(self) -> list[Outcome | int]:
        reports = [json.loads(each) for each in self._session.run(self._receive)]
        return [each if isinstance(each, int) else Outcome.from_json(each) for each in reports]

    def close(self) -> None:
        self._session.run(self._close)

    @contextlib.contextmanager
    def heartbeat(self) -> Iterator[None]:
        def beat() -> None:
            with contextlib.suppress(tf.errors.OpError):  # `_health` reports a lost server.
                while not (self.is_closed or over.wait(0.5)):
                    self.send(0)

        over = threading.Event()
        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            over.set()


class ServerLearner(Learner):
    """The first server's view: the steps are those that workers report."""

    def __init__(
        self,
        p: TrainParams,
        weights: Mapping[str, tf.Variable],
        addresses: Sequence[str],
        board: ControlChannel,
        fingerprint: Mapping[str, int],
    ) -> None:
        self._p, self._board, self._fingerprint = p, board, fingerprint
        self._shards = Shards(addresses, p, weights)
        self.variables = Optimizer(p, weights).variables()

    def steps(self, numbers: range, skips: Skips) -> Generator[Outcome | None, None, None]:
        self._shards.assign(self.variables)
        step, heard_at = numbers.start, time.monotonic()
        while True:
            self._board.post(step=step, fingerprint=self._fingerprint)
            reports = self._board.receive()
            for report in reports:
                if isinstance(report, int):
                    self.signal = self.signal or report
                else:
                    step += 1
                    yield report
            yield None
            if reports:
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > self._p.peer_seconds:
                raise RunError(
                    f"no worker has been heard from for {self._p.peer_seconds:g} s "
                    "(train.peer_seconds)"
                )
            else:
                time.sleep(0.02)

    def state(self) -> Mapping[str, Any]:
        return self._shards.state()
