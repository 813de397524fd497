"""Paths with a scheme, such as gs://, through tf.io.gfile. Only they make TensorFlow load."""

import contextlib
import dataclasses
import errno
import fnmatch
import io
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, BinaryIO, Self, cast

from asrkit._base.tf_import import import_quietly

SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]*://")


@contextlib.contextmanager
def _gfile(url: str) -> Iterator[Any]:
    """Yields `tf.io.gfile`, and turns its errors into the OSErrors that a local file raises."""
    tf = import_quietly()
    try:
        yield tf.io.gfile
    except tf.errors.NotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), url) from None
    except tf.errors.OpError as error:
        raise OSError(errno.EIO, error.message, url) from None
    except (TypeError, UnicodeError):
        raise OSError(errno.EINVAL, "the name is not UTF-8", url) from None


@dataclasses.dataclass(frozen=True)
class RemotePath:
    """A URL, with those methods of pathlib.Path that asrkit uses."""

    scheme: str
    inner: PurePosixPath

    @classmethod
    def of(cls, url: str) -> Self:
        scheme, _, rest = url.partition("://")
        return cls(scheme, PurePosixPath(posixpath.normpath(rest)))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.inner}"

    def __truediv__(self, name: str) -> Self:
        return self.of(f"{self}/{name}")

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def stem(self) -> str:
        return self.inner.stem

    @property
    def suffix(self) -> str:
        return self.inner.suffix

    @property
    def parent(self) -> Self:
        is_bucket = len(self.inner.parts) == 1
        return self if is_bucket else type(self)(self.scheme, self.inner.parent)

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def with_suffix(self, suffix: str) -> Self:
        return self.with_name(self.stem + suffix)

    def exists(self) -> bool:
        with _gfile(str(self)) as gfile:
            return gfile.exists(str(self))

    def is_dir(self) -> bool:
        with _gfile(str(self)) as gfile:
            return gfile.isdir(str(self))

    def size_and_time(self) -> tuple[int, int]:
        """Returns the bytes and the modification time in nanoseconds, or 0 if none is kept."""
        with _gfile(str(self)) as gfile:
            status = gfile.stat(str(self))
        return status.length, status.mtime_nsec

    def iterdir(self) -> Iterator[Self]:
        with _gfile(str(self)) as gfile:
            names = {name.strip("/").partition("/")[0] for name in gfile.listdir(str(self))}
        return (self / name for name in sorted(names) if name)

    def glob(self, pattern: str) -> Iterator[Self]:
        """Yields the matching paths. gfile's glob would take this path itself for a pattern too."""
        first, _, rest = pattern.partition("/")
        for child in self.iterdir() if self.is_dir() else ():
            if fnmatch.fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        with _gfile(str(self)) as gfile:
            gfile.makedirs(str(self))

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            with _gfile(str(self)) as gfile:
                gfile.remove(str(self))

    def replace(self, target: Any) -> None:
        with _gfile(str(self)) as gfile:
            gfile.rename(str(self), str(target), overwrite=True)

    def open(self, mode: str) -> BinaryIO:
        if mode == "rb":
            return cast(BinaryIO, io.BufferedReader(_Reader(self), 1 << 16))
        return cast(BinaryIO, _Writer(str(self), mode))

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)


class _Reader(io.RawIOBase):
    """A seekable binary file over a GFile."""

    def __init__(self, path: RemotePath) -> None:
        self._url, self._position = str(path), 0
        self._size, _ = path.size_and_time()
        with _gfile(self._url) as gfile:
            self._file = gfile.GFile(self._url, "rb")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:  # gfile refuses to seek past the end.
            return 0
        with _gfile(self._url):
            self._file.seek(self._position)
            data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class _Writer(io.RawIOBase):
    """A binary file that writes or appends through a GFile."""

    def __init__(self, url: str, mode: str) -> None:
        self._url = url
        with _gfile(url) as gfile:
            self._file = gfile.GFile(url, mode)
        self.write(b"")  # gfile creates a file at the first write.

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        data = bytes(data)
        with _gfile(self._url):
            self._file.write(data)
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            with _gfile(self._url):
                self._file.close()
