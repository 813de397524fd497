"""Puts SIGTERM and Ctrl-C off until the trainer can save."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from asrkit._base.errors import Interrupted


class StopSignals:
    """A second signal, over a second after the first, is not put off."""

    def __init__(self) -> None:
        self.received = 0
        self._received_at, self._at_once = 0.0, False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        with contextlib.ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    restore.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

    @contextlib.contextmanager
    def cutting_short(self) -> Iterator[None]:
        """For work that a later process can do instead. A signal ends the block, and no more."""
        with contextlib.suppress(Interrupted):
            try:
                self._at_once = True
                yield
            finally:
                self._at_once = False

    def note(self, number: int) -> None:
        """A signal that this process or a peer has had, or 0."""
        if not self.received:
            self.received, self._received_at = number, time.monotonic()

    def _handle(self, number: int, frame: Any) -> None:
        self.note(number)
        if self._at_once or time.monotonic() - self._received_at > 1:
            self._at_once = False
            raise Interrupted(number)
