"""Ending a process in which TensorFlow may be waiting for something that will never come."""

import contextlib
import os
import sys
import threading
from typing import NoReturn

_unsafe = threading.Event()
_last_word = threading.Lock()


def skip_cleanup() -> None:
    """Makes the command end without running destructors. All its files are whole or absent."""
    _unsafe.set()


def is_abrupt() -> bool:
    return _unsafe.is_set()


def finish(status: int) -> int:
    """Returns the status, unless the process has to end here."""
    if is_abrupt():
        _leave(status)
    return status


def abort(message: str) -> NoReturn:
    """For a watching thread, which cannot raise an error in the one that is stuck."""
    with _last_word:
        print(f"error: {message}", file=sys.stderr)
        _leave(1)


def _leave(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)
