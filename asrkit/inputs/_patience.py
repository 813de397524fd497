"""Waits for an iterator, but not for ever."""

import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

from asrkit import _exit
from asrkit._errors import RunError


def within(seconds: float, items: Iterator[Any], complaint: Callable[[], str]) -> Iterator[Any]:
    """A read that hangs cannot be interrupted, so another thread makes it. No item is None."""
    wanted, answers = queue.SimpleQueue[bool](), queue.SimpleQueue[Any]()

    def serve() -> None:
        while wanted.get():
            try:
                answers.put(next(items, None))
            except Exception as error:
                answers.put(error)

    def ask() -> Any:
        wanted.put(True)
        try:
            return answers.get(timeout=min(seconds, threading.TIMEOUT_MAX))
        except BaseException as error:
            _exit.skip_cleanup()  # TensorFlow would wait for the read.
            raise RunError(complaint()) if isinstance(error, queue.Empty) else error from None

    threading.Thread(target=serve, daemon=True).start()
    try:
        while (answer := ask()) is not None:
            if isinstance(answer, Exception):
                raise answer
            yield answer
    finally:
        wanted.put(False)
