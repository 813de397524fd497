"""Shows asrkit's log on standard error, above any progress bar."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from tqdm import tqdm

LOG = logging.getLogger("asrkit")


class _AboveProgressBars(logging.Handler):
    ignored: tuple[type[Exception], ...] = ()

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(*self.ignored):
            tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def outlive_log_reader() -> None:
    """Lets the work go on from now, though the log that is being shown cannot be written."""
    for handler in LOG.handlers:
        if isinstance(handler, _AboveProgressBars):
            handler.ignored = (OSError,)


@contextlib.contextmanager
def showing_log() -> Iterator[None]:
    """Prints the log from the level INFO up, and then leaves the logger as it was."""
    handlers, level, propagate = list(LOG.handlers), LOG.level, LOG.propagate
    LOG.addHandler(_AboveProgressBars())
    LOG.setLevel(logging.INFO)
    LOG.propagate = False
    try:
        yield
    finally:
        for handler in [each for each in LOG.handlers if each not in handlers]:
            LOG.removeHandler(handler)
            handler.close()
        LOG.setLevel(level)
        LOG.propagate = propagate
