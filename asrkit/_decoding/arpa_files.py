"""Reads n-gram language models from ARPA files, and keeps large ones in a compiled form."""

import contextlib
import hashlib
import logging
import sys
from pathlib import Path

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit.ops._search import ArpaReader, Ngram

_log = logging.getLogger(__name__)

SIGNATURE = "# Made by asrkit lm, which may replace this file.\n"  # KenLM allows such comments.
_COMPILED_VERSION = 2
_LEAST_COMPILED_BYTES = 1 << 20  # A smaller file is parsed in a moment.


def read_arpa(path: AnyPath) -> Ngram:
    """Returns the language model in an ARPA file, plain or gzipped, from the cache if it can."""
    if not (compiled := _compiled_file(path)):
        return parse_arpa(path)
    if model := _mapped(compiled):
        return model
    _log.info("Compiling %s, so that it loads at once from now on", path)
    model = parse_arpa(path)
    try:
        _delete_outdated(compiled)
        with file_io.writing(compiled) as file:
            model.store(file.fileno())
    except OSError as error:
        _log.warning("cannot keep the compiled form of %s in %s: %s", path, compiled.parent, error)
    return _mapped(compiled) or model


def parse_arpa(path: AnyPath) -> Ngram:
    """Returns the same from the file itself."""
    if (start := text_files.beginning(path)).startswith("mmap lm "):
        raise UserError(f"{path}:1: this is KenLM's binary format. Use the ARPA file it came from.")
    if start.startswith(("BZh", "\udcfd7zXZ")):
        raise UserError(f"{path}:1: this is packed by bzip2 or xz. Unpack it, or use gzip.")
    reader = ArpaReader()
    try:
        for block in text_files.blocks(path):
            reader.read(block)
        model = reader.finish()
    except ValueError as fault:
        raise UserError(f"{path}:{fault}") from None
    if reader.repeats:
        _log.warning(
            "%s:%d: this n-gram is listed twice (%d in all), and only its first entry counts",
            *(path, reader.first_repeat_line, reader.repeats),
        )
    return model


def parse_arpa_text(text: str) -> Ngram:
    """Returns the model that a string holds. ValueError gives the line of a fault, and its kind."""
    reader = ArpaReader()
    reader.read(text)
    return reader.finish()


def _compiled_file(path: AnyPath) -> Path | None:
    """Returns the place in the cache for a file as it is now, or None if it should have none."""
    if not path.is_file():
        return None
    if isinstance(path, Path):
        path, stat = path.resolve(), path.stat()
        state: tuple[int, ...] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    else:
        state = path.size_and_time()
    if state[0] < _LEAST_COMPILED_BYTES:
        return None
    source, now = (
        hashlib.sha256(ascii(each).encode()).hexdigest()[:16]
        for each in (str(path), (state, sys.byteorder))
    )
    return file_io.cache_folder() / "lm" / f"{source}-{now}.v{_COMPILED_VERSION}"


def _mapped(compiled: Path) -> Ngram | None:
    with contextlib.suppress(OSError), compiled.open("rb") as file:
        return Ngram.map(file.fileno())
    return None


def _delete_outdated(compiled: Path) -> None:
    """Deletes the earlier forms of the same ARPA file, and any that has long been unused."""
    for file in compiled.parent.glob(f"{compiled.name.partition('-')[0]}*"):
        file.unlink(missing_ok=True)
    file_io.delete_unused(compiled.parent.glob("*"))
