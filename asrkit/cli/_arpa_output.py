"""Where `asrkit lm` writes its model: a file that it may replace, or a pipe."""

import contextlib
import gzip
import os
import sys
from pathlib import Path
from typing import BinaryIO

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._decoding import arpa_files
from asrkit.ops._search import ArpaWriter, Ngram

_GZIP_LEVEL = 3


class ArpaOutput:
    """The place that --out names. One that must not be replaced is refused before any work."""

    def __init__(self, path: AnyPath) -> None:
        self._path, self._is_stdout = path, _is_standard_output(path)
        is_special = isinstance(path, Path) and (path.is_fifo() or path.is_char_device())
        self._is_stream = self._is_stdout or is_special
        if not self._is_stream:
            _require_replaceable(path, None)

    def write(self, model: Ngram) -> None:
        """Writes the model, and prints its size."""
        out, writer = self._path, ArpaWriter(model)
        with contextlib.ExitStack() as stack:
            file: BinaryIO | gzip.GzipFile = sys.stdout.buffer
            if not self._is_stream:
                _require_replaceable(out, model)
                file = stack.enter_context(file_io.writing(_link_target(out)))
            elif not self._is_stdout:
                file = stack.enter_context(out.open("wb"))
            if out.name.endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, file, 0))
            file.write(b"" if self._is_stream else arpa_files.SIGNATURE.encode())
            file.writelines(iter(writer.next, b""))
        counts = (f"{count:,} {n}-grams" for n, count in enumerate(writer.counts, 1))
        print(f"{out}: {', '.join(counts)}", file=sys.stderr if self._is_stdout else sys.stdout)


def _is_standard_output(path: AnyPath) -> bool:
    try:
        return isinstance(path, Path) and (
            str(path) == "-" or os.path.samestat(path.stat(), os.fstat(1))
        )
    except OSError:
        return False


def _link_target(path: AnyPath) -> AnyPath:
    return path.resolve() if isinstance(path, Path) else path


def _require_replaceable(path: AnyPath, model: Ngram | None) -> None:
    """Raises UserError if writing to `path` would destroy what `asrkit lm` did not write.

    A model without the signature is replaced only by itself, which the `model` decides once known.
    """
    if not path.exists():
        return
    if path.is_dir():
        raise UserError(f"--out: {path} is a folder, and not an ARPA file")
    start = text_files.beginning(path)
    if not start or start.startswith(arpa_files.SIGNATURE):
        return
    if start.startswith("\\data\\\n"):
        with contextlib.suppress(UserError):
            if model is None or model.is_like(arpa_files.parse_arpa(path)):
                return
    raise UserError(
        f"--out: {path} exists, and is not an ARPA file that asrkit can tell is its own. "
        "Delete it, or choose another name."
    )
