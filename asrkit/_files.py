"""Files that are whole or absent, and text files with errors that say where."""

import codecs
import contextlib
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from asrkit._errors import UserError


def publish(partial: Path, path: Path) -> None:
    """Renames a finished file into place, once its bytes are on the disk."""
    with partial.open("rb") as file:
        os.fsync(file.fileno())
    partial.replace(path)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Opens a file that appears at `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def read_text(path: Path) -> str:
    """Reads a user's text file: UTF-8, or UTF-16 with a byte order mark. Lines end in "\\n"."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
        fault = text.find("\0")
    except UnicodeDecodeError as error:
        text, fault = data.decode("latin-1"), error.start
    if fault >= 0:
        line = text.count("\n", 0, fault) + 1
        raise UserError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.")
    return re.sub("\r\n?", "\n", text)


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yields ("file:number", line) for each line that is not blank, stripped."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line := line.strip():
            yield f"{path}:{number}", line


def cache_folder() -> Path:
    if chosen := os.environ.get("ASRKIT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "asrkit"
