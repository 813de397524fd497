"""Local and remote paths, and atomic writing."""

import contextlib
import fnmatch
import itertools
import os
import re
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from asrkit._base.parallel import REQUESTS_AT_ONCE, in_parallel
from asrkit._base.remote import SCHEME, RemotePath

AnyPath = Path | RemotePath

_UNUSED_SECONDS = 30 * 24 * 3600


def as_path(text: str | os.PathLike[str] | RemotePath) -> AnyPath:
    """Returns a Path, or a RemotePath for a URL. Expands ~, as a shell does not in --flag=~/x."""
    text = str(text) if isinstance(text, RemotePath) else os.fspath(text)
    return RemotePath.of(text) if SCHEME.match(text) else Path(os.path.expanduser(text))


def absolute(path: AnyPath) -> AnyPath:
    return Path(os.path.abspath(path)) if isinstance(path, Path) else path


def matches(folder: AnyPath, pattern: str) -> list[AnyPath]:
    """Returns the paths under `folder` that match a glob, sorted, without hidden files.

    An absent folder has none. One that cannot be listed raises, where pathlib's glob is silent.
    """
    if isinstance(folder, RemotePath):
        return sorted((x for x in folder.glob(pattern) if not x.name.startswith(".")), key=str)
    first, _, rest = pattern.partition("/")
    names = [name for name in names_in(folder) if fnmatch.fnmatchcase(name, first)]
    if rest:  # Only root may list the lost+found at the top of a volume.
        inner = (matches(folder / name, rest) for name in names if name != "lost+found")
        return sorted(itertools.chain(*inner), key=str)
    return [folder / name for name in names if not name.startswith(".")]


def names_in(folder: AnyPath) -> list[str]:
    """Returns all the names in a folder, sorted. There are none only if it is empty or absent."""
    try:
        return sorted(each.name for each in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_if_present(path: AnyPath) -> bytes | None:
    """Returns a file's bytes, or None if there is no such file. Any other failure raises."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_small_files(folder: AnyPath, pattern: str) -> dict[str, bytes]:
    """Returns the files whose names match a regular expression, by name.

    From an object store it fetches only those that have changed since the last call.
    """
    if isinstance(folder, Path):
        names = [name for name in names_in(folder) if re.fullmatch(pattern, name)]
        contents = (read_if_present(folder / name) for name in names)
        return {name: x for name, x in zip(names, contents, strict=True) if x is not None}
    listed = {name: x for name, x in folder.entries().items() if re.fullmatch(pattern, name)}

    def read(name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return (folder / name).read_cached(listed[name])
        return None

    fetched = in_parallel(read, listed, REQUESTS_AT_ONCE)
    return {name: x for name, x in zip(listed, fetched, strict=True) if x is not None}


@contextlib.contextmanager
def staging(folder: AnyPath) -> Iterator[Path]:
    """Gives a local folder in which to make files for `publish`: this one, if it is local."""
    if isinstance(folder, Path):
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="asrkit-") as scratch:
        yield Path(scratch)


def publish(finished: Path, path: AnyPath) -> None:
    """Renames a local file into place, once its bytes are on the disk, or uploads it."""
    if isinstance(path, RemotePath):
        path.upload(finished)
        return
    with finished.open("rb") as file:
        os.fsync(file.fileno())
    finished.replace(path)


@contextlib.contextmanager
def writing(path: AnyPath) -> Iterator[BinaryIO]:
    """Opens a file that appears at `path` only if the block completes."""
    if isinstance(path, RemotePath):
        with path.open("wb") as file:
            yield file
        return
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
    """Adds to a file. In an object store that uploads all of it again."""
    with path.open("ab") as file:
        file.write(text.encode(errors="backslashreplace"))


def cache_folder() -> Path:
    """Returns $ASRKIT_CACHE, or else `asrkit` in the user's cache folder."""
    if chosen := os.environ.get("ASRKIT_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "asrkit"


def delete_unused(cached: Iterable[Path]) -> None:
    """Deletes those of these files in the cache that nothing has read or written for 30 days."""
    for file in cached:
        with contextlib.suppress(FileNotFoundError):  # Another process is doing the same.
            if max((stat := file.stat()).st_atime, stat.st_mtime) < time.time() - _UNUSED_SECONDS:
                file.unlink()
