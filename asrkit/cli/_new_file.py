"""An --out that is written whole or not at all, and never in the place of a file that has text."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit.cli._process import StopSignals, is_stdout


class NewFile(NamedTuple):
    write: Callable[[str], object]
    report: TextIO  # For the command's other results: standard output, unless the file is that.


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[NewFile]:
    """Opens --out before the work starts, so that a path that will not do costs no time."""
    if is_stdout(path):
        yield NewFile(sys.stdout.write, sys.stderr)
        return
    with StopSignals(), contextlib.ExitStack() as stack:
        try:
            _require_free(path)
            is_stream = path.exists() and not path.is_file()
            file = stack.enter_context(
                path.open("ab") if is_stream else file_io.writing(path.resolve())
            )
        except OSError as error:
            raise UserError(f"--out: cannot write to {path}: {error.strerror}") from None
        yield NewFile(lambda text: file.write(text.encode()), sys.stdout)
        _require_free(path)


def _require_free(path: Path) -> None:
    if path.is_file() and path.stat().st_size:
        raise UserError(f"--out: {path} exists already. Remove it, or choose another path.")
