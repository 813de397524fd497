"""Local and remote paths, and atomic writing."""

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from asrkit._base.remote import SCHEME, RemotePath

AnyPath = Path | RemotePath


def as_path(text: str | os.PathLike[str] | RemotePath) -> AnyPath:
    """Returns a Path, or a RemotePath for a URL. Expands ~, as a shell does not in --flag=~/x."""
    text = str(text) if isinstance(text, RemotePath) else os.fspath(text)
    return RemotePath.of(text) if SCHEME.match(text) else Path(os.path.expanduser(text))


def absolute(path: AnyPath) -> AnyPath:
    return Path(os.path.abspath(path)) if isinstance(path, Path) else path


def matches(folder: AnyPath, pattern: str) -> list[AnyPath]:
    """Returns the paths under `folder` that match a glob, sorted, without hidden files."""
    found: Iterable[AnyPath] = folder.glob(pattern)
    return sorted((each for each in found if not each.name.startswith(".")), key=str)


def publish(partial: AnyPath, path: AnyPath) -> None:
    """Renames a finished file into place, once its bytes are on the disk."""
    if isinstance(partial, Path):
        with partial.open("rb") as file:
            os.fsync(file.fileno())
    partial.replace(str(path))


@contextlib.contextmanager
def writing(path: AnyPath) -> Iterator[BinaryIO]:
    """Opens a file that appears at `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: AnyPath, text: str) -> None:
    """Writes a UTF-8 file atomically."""
    with writing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def append_text(path: AnyPath, text: str) -> None:
    with path.open("ab") as file:
        file.write(text.encode(errors="backslashreplace"))


def cache_folder() -> Path:
    """Returns $ASRKIT_CACHE, or else `asrkit` in the user's cache folder."""
    if chosen := os.environ.get("ASRKIT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "asrkit"
