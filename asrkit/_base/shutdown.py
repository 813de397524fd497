"""Ending a process in which TensorFlow may be waiting for something that will never come."""

import contextlib
import os
import sys
import threading
from typing import NoReturn

_skips_cleanup = threading.Event()
_aborting = threading.Lock()


def skip_cleanup() -> None:
    """Makes the command end without running destructors, which is safe as its writes are atomic."""
    _skips_cleanup.set()


def is_abrupt() -> bool:
    """Returns whether `skip_cleanup` has been called."""
    return _skips_cleanup.is_set()


def finish(status: int) -> int:
    """Returns the exit status or, after `skip_cleanup`, ends the process with it at once."""
    if is_abrupt():
        _exit_now(status)
    return status


def abort(message: str) -> NoReturn:
    """Prints an error and ends the process. A watchdog cannot raise in the stuck thread."""
    with _aborting:
        print(f"error: {message}", file=sys.stderr)
        _exit_now(1)


def _exit_now(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)
