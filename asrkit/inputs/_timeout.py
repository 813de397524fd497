"""Waits for an iterator, but not for ever."""

import contextlib
import math
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any

from asrkit._base import shutdown
from asrkit._base.errors import RunError


def with_timeout(
    seconds: float, items: Iterator[Any], complaint: Callable[[], str]
) -> Iterator[Any]:
    """Yields the items, none of which is None, or raises RunError if one takes too long.

    A read that hangs cannot be interrupted, so another thread makes it.
    """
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
            # A second at a time, so that the time for which the process is suspended is left out.
            for _ in range(math.ceil(seconds)):
                with contextlib.suppress(queue.Empty):
                    return answers.get(timeout=seconds / math.ceil(seconds))
            raise RunError(complaint())
        except BaseException:
            shutdown.skip_cleanup()  # TensorFlow would wait for the read.
            raise

    threading.Thread(target=serve, daemon=True).start()
    try:
        while (answer := ask()) is not None:
            if isinstance(answer, Exception):
                raise answer
            yield answer
    finally:
        wanted.put(False)
