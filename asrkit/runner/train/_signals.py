"""Defers SIGTERM and Ctrl-C until the trainer can save."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from asrkit._base.errors import Interrupted


class StopSignals:
    """Records a signal for the trainer to act on. Another, over a second later, raises at once."""

    def __init__(self) -> None:
        self.received = 0  # The first signal's number.
        self._received_at, self._raises_at_once = 0.0, False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Handles the signals within the block, if this is the main thread."""
        with contextlib.ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    restore.callback(signal.signal, number, signal.signal(number, self._handle))
            yield

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Lets a signal end the block quietly, for work that a later process can do instead."""
        with contextlib.suppress(Interrupted):
            try:
                self._raises_at_once = True
                yield
            finally:
                self._raises_at_once = False

    def note(self, number: int) -> None:
        """Records the number of a signal that this process or a peer has had. 0 means none."""
        if not self.received:
            self.received, self._received_at = number, time.monotonic()

    def _handle(self, number: int, frame: Any) -> None:
        self.note(number)
        if self._raises_at_once or time.monotonic() - self._received_at > 1:
            self._raises_at_once = False
            raise Interrupted(number)
