"""Measures and reads audio from Python, with the same native decoder as the `read_audio` op."""

import contextlib
import ctypes.util
import functools
import importlib.util
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self, cast

import numpy as np
from numpy.typing import NDArray

from asrkit._base.file_io import as_path
from asrkit._base.remote import SCHEME, RemotePath
from asrkit.corpus import _containers, _native
from asrkit.corpus._index import Index, Kind
from asrkit.corpus._native import Unreadable

SAMPLE_RATES = range(1000, 768001)  # What the resampler takes.
_PART_SECONDS = 60
_SMALL_FILE = 16 << 20
SUFFIXES = tuple(
    f".{suffix}"
    for group in (
        "wav wave flac mp3 ogg oga opus sph nist aif aiff au caf w64",
        "m4a m4b aac amr wma ac3 ape wv mka webm mp4 m4v mkv mov avi 3gp mpg flv",
    )
    for suffix in group.split()
)


class Measurement(NamedTuple):
    """What decoding a whole file finds. `damage` says what is wrong with it, or is ""."""

    num_samples: int = 0
    sample_rate: int = 0  # 0 if no part of the file can be read.
    channels: int = 0
    kind: int = 0
    damage: str = ""


class Clip(NamedTuple):
    """Where an utterance's samples are: those columns of an `Index` row that reading needs."""

    path: str
    kind: int
    record: int
    start: int
    num_samples: int
    channel: int
    sample_rate: int
    size: int = 0
    skip: int = -1

    @classmethod
    def of(cls, index: Index, row: int) -> Self:
        return cls(index.paths[row], *numbers_of(index.take(np.array([row])))[0].tolist())


def numbers_of(index: Index) -> NDArray[np.int64]:
    """Returns the fields of each row's Clip apart from its path, [rows, 8]."""
    columns = (index.kinds, index.records, index.starts, index.num_samples, index.channels)
    return np.stack([*columns, index.sample_rates, index.sizes, index.skips], axis=1).astype(
        np.int64
    )


@functools.cache
def libsndfile() -> str:
    """Returns the path of the libsndfile in soundfile's wheel or, failing that, the system's."""
    spec = importlib.util.find_spec("_soundfile_data")
    for folder in (spec and spec.submodule_search_locations) or []:
        for library in Path(folder).glob("libsndfile*"):
            return str(library)
    return ctypes.util.find_library("sndfile") or "libsndfile.so.1"


@functools.cache
def _decoder() -> _native.Decoder:
    return _native.Decoder(libsndfile())


def is_audio_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    try:
        with as_path(path).open("rb") as file:
            yield file
    except OSError as error:
        raise Unreadable(error.strerror) from None


def for_native(path: str) -> contextlib.AbstractContextManager[bytes | BinaryIO]:
    """Yields a file as the native readers take it: an open file, or a local path as bytes.

    Native code opens a local path itself, and so never needs the GIL.
    """
    return _opened(path) if SCHEME.match(path) else contextlib.nullcontext(os.fsencode(path))


_Source = str | memoryview | BinaryIO  # An audio file's path, its content, or the open file.


def _for_pyav(source: _Source) -> contextlib.AbstractContextManager[BinaryIO]:
    if isinstance(source, str):
        return _opened(source)
    return contextlib.nullcontext(io.BytesIO(source) if isinstance(source, memoryview) else source)


def _for_libsndfile(source: _Source) -> contextlib.AbstractContextManager[Any]:
    return for_native(source) if isinstance(source, str) else contextlib.nullcontext(source)


class _Window(io.RawIOBase):
    """Some bytes of an open shard, as a file of their own."""

    def __init__(self, shard: BinaryIO, offset: int, size: int) -> None:
        self._shard, self._offset, self._size, self._position = shard, offset, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise ValueError("a seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        self._shard.seek(self._offset + self._position)
        data = self._shard.read(max(min(len(buffer), self._size - self._position), 0))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _fetched(path: str) -> str | memoryview:
    """Returns a small remote file's content, for which one request does, or else the path."""
    if not (SCHEME.match(path) and isinstance(remote := as_path(path), RemotePath)):
        return path
    try:
        data = remote.read_range(0, _SMALL_FILE)
    except OSError as error:
        raise Unreadable(error.strerror) from None
    return memoryview(data) if len(data) < _SMALL_FILE else path


def measure(source: str | memoryview) -> Measurement:
    """Decodes all of a file, since only that finds damage in the middle and an MP3's length.

    `source` is the file's path, or its content.
    """
    kind = Kind.REMOTE if isinstance(source, str) and SCHEME.match(source) else Kind(0)
    try:
        source = _fetched(source) if isinstance(source, str) else source
        try:
            with _for_libsndfile(source) as native:
                num_samples, rate, channels, damage = _decoder().measure(native)
        except _native.UnknownFormat:
            kind |= Kind.CONTAINER
            with _for_pyav(source) as file:
                num_samples, rate, channels, damage = _containers.measure(file)
    except Unreadable as cause:
        return Measurement(damage=str(cause))
    if rate not in SAMPLE_RATES:
        return Measurement(damage=f"its sample rate, {rate} Hz, is not plausible")
    return Measurement(num_samples, rate, channels, int(kind), damage)


def lasts_over(path: str, seconds: float) -> bool:
    """Returns whether a file's audio goes on past this time, without decoding the rest of it."""

    def rate_at(start: int, count: int) -> int:
        try:
            with _for_libsndfile(path) as native:
                return _decoder().read(native, (-1, start, count, 0))[1]
        except _native.UnknownFormat:
            with _for_pyav(path) as file:
                return _containers.read(file, start, count, 0)[1]

    try:
        rate = rate_at(0, 1)
        return bool(rate_at(int(seconds * rate), rate // 10 + 1))
    except Unreadable:
        return False


def measure_clip(clip: Clip) -> Measurement:
    """Measures the whole audio file that a clip is in, which may lie inside a shard."""
    try:
        return measure(memoryview(encoded(clip)) if clip.kind & Kind.EMBEDDED else clip.path)
    except Unreadable as cause:
        return Measurement(damage=str(cause))


def _stored_bytes(clip: Clip) -> memoryview:
    """Returns the bytes of a shard that hold a clip. For a remote shard that is one request."""
    path = as_path(clip.path)
    try:
        if isinstance(path, RemotePath):
            data = path.read_range(clip.record, clip.size)
        else:
            with path.open("rb", buffering=0) as file:
                data = os.pread(file.fileno(), clip.size, clip.record)
    except OSError as error:
        raise Unreadable(error.strerror) from None
    if len(data) < clip.size:
        raise Unreadable("it is cut short")
    return memoryview(data)


def encoded(clip: Clip) -> bytes:
    """Returns the bytes of the audio file that a clip is in, whether or not that is in a shard."""
    if clip.kind & Kind.EMBEDDED:
        data = _stored_bytes(clip)
        return bytes(data) if clip.skip < 0 else _native.snappy_value(data, clip.skip)
    if clip.record >= 0:
        with _located(clip) as (source, record), _for_libsndfile(source) as shard:
            return _native.find_feature(_native.read_record(shard, record), "audio") or b""
    with _opened(clip.path) as file:
        return file.read()


@contextlib.contextmanager
def _located(clip: Clip) -> Iterator[tuple[_Source, int]]:
    """Yields what to decode, and the offset of the record in it or -1."""
    if clip.kind & Kind.EMBEDDED and clip.start >= 0 and clip.skip < 0:
        with _opened(clip.path) as shard:  # A segment of a long recording is found by seeking.
            yield cast(BinaryIO, _Window(shard, clip.record, clip.size)), -1
    elif clip.kind & Kind.EMBEDDED:
        yield memoryview(encoded(clip)), -1
    elif clip.kind & Kind.REMOTE and clip.size:
        yield _stored_bytes(clip), 0
    else:
        yield _fetched(clip.path) if clip.start < 0 and clip.record < 0 else clip.path, clip.record


def read(clip: Clip) -> NDArray[np.float32]:
    """Returns a clip's mono samples, [samples].

    Raises Unreadable if the file has changed, since the batch plan and the labels rely on the
    index.
    """
    count = clip.num_samples if clip.start >= 0 else -1
    with _located(clip) as (source, record):
        if clip.kind & Kind.CONTAINER:
            with _for_pyav(source) as file:
                samples, rate = _containers.read(file, clip.start, count, clip.channel)
        else:
            with _for_libsndfile(source) as native:
                samples, rate = _decoder().read(native, (record, clip.start, count, clip.channel))
    if (len(samples), rate) != (clip.num_samples, clip.sample_rate):
        raise Unreadable("it has changed since it was indexed")
    return samples


def read_in_parts(clip: Clip) -> Iterator[NDArray[np.float32]]:
    """Yields a clip's samples a minute at a time. A record of a shard comes whole."""
    if clip.kind & Kind.FEATURES:
        raise Unreadable("it holds features, and no audio")
    size = _PART_SECONDS * clip.sample_rate
    if clip.num_samples <= size or (clip.record >= 0 and not clip.kind & Kind.EMBEDDED):
        yield read(clip)
        return
    for at in range(0, clip.num_samples, size):
        count = min(size, clip.num_samples - at)
        yield read(clip._replace(start=max(clip.start, 0) + at, num_samples=count))


def fault_of(clip: Clip) -> str:
    """Returns why a clip cannot be read, or "" if it can."""
    try:
        read(clip)
    except Unreadable as cause:
        return f"cannot read {clip.path}: {cause}"
    return ""
