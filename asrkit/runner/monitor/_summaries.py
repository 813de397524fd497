"""Writes a run's metrics to TensorBoard event files, `metrics.jsonl`, and the progress bar."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf
from tqdm import tqdm

from asrkit._base import file_io
from asrkit._base.errors import RunError
from asrkit._base.file_io import AnyPath
from asrkit._store.logdir import Logdir
from asrkit.runner.monitor._stopwatch import Timing

_log = logging.getLogger(__name__)
_proto = tf.compat.v1


class Events:
    """Writes scalars as Event messages, because tf.summary needs the tensorboard package."""

    def __init__(self, folder: AnyPath, resumed_at: int | None = None) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        file_io.append_text(self._path, "")  # Fails with a plainer message than TensorFlow's.
        self._writer = tf.io.TFRecordWriter(str(self._path))
        self._add(file_version="brain.Event:2")
        if resumed_at is not None:  # Tells TensorBoard to drop the steps that are run again.
            start = _proto.SessionLog(status=_proto.SessionLog.START)
            self._add(step=resumed_at + 1, session_log=start)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [_proto.Summary.Value(tag=tag, simple_value=x) for tag, x in scalars.items()]
        self._add(step=step, summary=_proto.Summary(value=values))

    def _add(self, **fields: Any) -> None:
        try:
            self._writer.write(_proto.Event(wall_time=time.time(), **fields).SerializeToString())
            self._writer.flush()
        except tf.errors.OpError as error:
            raise RunError(f"cannot write {self._path}: {error.message}") from None


class _MetricsFile:
    """Writes `metrics.jsonl`, which has a JSON line for each summary."""

    def __init__(self, path: AnyPath, resumed_at: int) -> None:
        """Drops the lines after the checkpoint, since those steps are about to be run again."""
        self._path = path
        kept = [line for line in read_metrics(path) if line["step"] <= resumed_at]
        file_io.write_text(path, "".join(json.dumps(line) + "\n" for line in kept))

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        file_io.append_text(self._path, json.dumps({"step": step, **scalars}) + "\n")


def read_metrics(path: AnyPath) -> list[dict[str, Any]]:
    """Returns the lines of a `metrics.jsonl`, except any that a kill or a full disk cut short."""
    lines = []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError, KeyError, TypeError):
            if isinstance((line := json.loads(text))["step"], int):
                lines.append(line)
    return lines


class Progress:
    """Reports training to both files, and as a progress bar or, off a terminal, as log lines."""

    _SECONDS_BETWEEN_LINES = 15

    def __init__(self, logdir: Logdir | None, steps: range) -> None:
        """`steps` runs from the saved step to the last. Without a logdir, no file is written."""
        self._steps = steps
        self._files: list[_MetricsFile | Events] = []
        if logdir:
            self._files.append(_MetricsFile(logdir.metrics_file, resumed_at=steps.start))
            self._files.append(Events(logdir.train, resumed_at=steps.start))
        self._bar = tqdm(
            None,
            "Training",
            steps.stop,
            initial=steps.start,
            unit="step",
            disable=None,
            smoothing=0,
        )
        self._audio_seconds, self._timing = 0.0, Timing()
        self._began = self._last_summary = time.monotonic()
        self._last_line = -float("inf")

    def advance(self, audio_seconds: float, timing: Timing) -> None:
        """Counts one finished step."""
        self._timing = self._timing.plus(timing)
        self._audio_seconds += audio_seconds
        self._bar.update()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leaves the block's time, as for saving and scoring, out of the reported speed."""
        start = time.monotonic()
        yield
        self._last_summary += time.monotonic() - start

    def summarise(self, step: int, scalars: Mapping[str, float]) -> None:
        """Reports these numbers, with the speed since the last summary."""
        now = time.monotonic()
        speed = self._audio_seconds / (now - self._last_summary)
        pace = {
            "audio_seconds_per_second": speed,
            "input_wait_share": self._timing.input_wait_share,
        }
        self._audio_seconds, self._timing, self._last_summary = 0.0, Timing(), now
        for file in self._files:
            file.write(step, {**scalars, **pace})

        # There is one for each task that had a step, and none if every step was skipped.
        losses = [f"{k} {v:.4g}" for k, v in sorted(scalars.items()) if k.split("/")[-1] == "loss"]
        status, end = f"{', '.join(losses) or 'no loss'}, {speed:.0f}x real time", self._steps.stop
        if not self._bar.disable:
            self._bar.set_postfix_str(status, refresh=False)
        elif now - self._last_line > self._SECONDS_BETWEEN_LINES or step == end:
            self._last_line = now
            left = (now - self._began) / (step - self._steps.start) * (end - step)
            _log.info("Step %d of %d: %s, %s left", step, end, status, tqdm.format_interval(left))

    def close(self) -> None:
        self._bar.close()
