"""Numbers over time: TensorBoard event files, `metrics.jsonl`, and the progress bar."""

import json
import logging
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tqdm import tqdm

from asrkit import _files

_log = logging.getLogger(__name__)
_proto = tf.compat.v1


class Events:
    """Writes scalars as Event messages, because tf.summary needs the tensorboard package."""

    def __init__(self, folder: Path, resumed_at: int | None = None) -> None:
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        self._writer = tf.io.TFRecordWriter(str(folder / name))
        self._add(file_version="brain.Event:2")
        if resumed_at is not None:  # Tells TensorBoard to drop the steps that are run again.
            start = _proto.SessionLog(status=_proto.SessionLog.START)
            self._add(step=resumed_at + 1, session_log=start)

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        values = [_proto.Summary.Value(tag=tag, simple_value=x) for tag, x in scalars.items()]
        self._add(step=step, summary=_proto.Summary(value=values))

    def _add(self, **fields: Any) -> None:
        self._writer.write(_proto.Event(wall_time=time.time(), **fields).SerializeToString())
        self._writer.flush()


class MetricsFile:
    """A JSON line for each summary."""

    def __init__(self, path: Path, resumed_at: int) -> None:
        """Drops the lines after the checkpoint, since those steps are about to be run again."""
        self._path = path
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        with _files.writing(path) as file:
            file.writelines(line for line in lines if _is_whole_and_before(line, resumed_at))

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"step": step, **scalars}) + "\n")


def _is_whole_and_before(line: bytes, step: int) -> bool:
    try:
        return line.endswith(b"\n") and json.loads(line)["step"] <= step
    except (ValueError, KeyError, TypeError):
        return False


class Progress:
    """A bar on a terminal. Elsewhere, a line in the log now and then."""

    _SECONDS_BETWEEN_LINES = 15

    def __init__(self, start: int, end: int) -> None:
        self._bar = tqdm(
            None, "Training", end, initial=start, unit="step", disable=None, smoothing=0
        )
        self._start, self._end = start, end
        self._began = time.monotonic()
        self._last_line = -float("inf")

    def advance(self) -> None:
        self._bar.update()

    def show(self, step: int, loss: float, speed: float) -> None:
        status, now = f"loss {loss:.4g}, {speed:.0f}x real time", time.monotonic()
        if not self._bar.disable:
            self._bar.set_postfix_str(status, refresh=False)
        elif now - self._last_line > self._SECONDS_BETWEEN_LINES or step == self._end:
            self._last_line = now
            left = (now - self._began) / (step - self._start) * (self._end - step)
            _log.info(
                "Step %d of %d: %s, %s left", step, self._end, status, tqdm.format_interval(left)
            )

    def close(self) -> None:
        self._bar.close()
