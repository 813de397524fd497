"""Where a step's time goes: its wait for input, and a profile of chosen steps."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import NamedTuple

import tensorflow as tf

from asrkit._base.errors import RunError
from asrkit._base.file_io import AnyPath
from asrkit.core import Step

_log = logging.getLogger(__name__)

_SLOW_SHARE = 0.25
_SECONDS_TO_JUDGE = 30  # The input's start must not count for much.


class Timing(NamedTuple):
    seconds: float = 0.0
    input_seconds: float = 0.0

    def plus(self, other: "Timing") -> "Timing":
        return Timing(self.seconds + other.seconds, self.input_seconds + other.input_seconds)

    @property
    def input_wait_share(self) -> float:
        return self.input_seconds / (self.seconds or 1)


class Stopwatch:
    def __init__(self, profiled: range, folder: AnyPath) -> None:
        self._profiled, self._folder = profiled, folder
        self._is_recording = self._has_warned = False
        self.last = self._lately = Timing()

    @contextlib.contextmanager
    def step(self, number: int, steps: Iterator[Step]) -> Iterator[Step]:
        """Gives the next step's input. The block is that step, and `last` then has its time."""
        if number in self._profiled and not self._is_recording:
            with self._profiler_faults():
                tf.profiler.experimental.start(str(self._folder))
            self._is_recording = True
        began = time.monotonic()
        with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
            step = next(steps)
            waited = time.monotonic() - began
            yield step
        self.last = Timing(time.monotonic() - began, waited)
        self._judge()
        if number + 1 >= self._profiled.stop:
            self.close()

    def close(self) -> None:
        if self._is_recording:
            self._is_recording = False
            with self._profiler_faults():
                tf.profiler.experimental.stop()
            _log.info("The profile is in %s, for TensorBoard with the package xprof", self._folder)

    def _judge(self) -> None:
        self._lately = self._lately.plus(self.last)
        if self._lately.seconds < _SECONDS_TO_JUDGE:
            return
        share, self._lately = self._lately.input_wait_share, Timing()
        if share > _SLOW_SHARE and not self._has_warned:
            self._has_warned = True
            _log.warning(
                "the input is the bottleneck: steps wait for it %.0f%% of the time. Give this "
                "process more cores, copy the corpus to a local disk with `asrkit pack`, or set "
                "input.cache:AudioCache.",
                100 * share,
            )

    @contextlib.contextmanager
    def _profiler_faults(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            raise RunError(f"cannot record a profile in {self._folder}: {error.message}") from None
