"""Measures and reads audio from Python, with the same native decoder as the `read_audio` op."""

import contextlib
import ctypes.util
import functools
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from asrkit._base.file_io import as_path
from asrkit._base.remote import SCHEME
from asrkit.corpus import _containers, _native
from asrkit.corpus._index import Index, Kind
from asrkit.corpus._native import Unreadable

SAMPLE_RATES = range(1000, 768001)  # What the resampler takes.
_PART_SECONDS = 60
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

    @classmethod
    def of(cls, index: Index, row: int) -> Self:
        return cls(index.paths[row], *numbers_of(index.take(np.array([row])))[0].tolist())


def numbers_of(index: Index) -> NDArray[np.int64]:
    """Returns the fields of each row's Clip apart from its path, [rows, 6]."""
    columns = (index.kinds, index.records, index.starts, index.num_samples, index.channels)
    return np.stack([*columns, index.sample_rates], axis=1).astype(np.int64)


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


def measure(path: str) -> Measurement:
    """Decodes all of a file, since only that finds damage in the middle and an MP3's length."""
    kind = Kind.REMOTE if SCHEME.match(path) else Kind(0)
    try:
        try:
            with for_native(path) as source:
                num_samples, rate, channels, damage = _decoder().measure(source)
        except _native.UnknownFormat:
            kind |= Kind.CONTAINER
            with _opened(path) as file:
                num_samples, rate, channels, damage = _containers.measure(file)
    except Unreadable as cause:
        return Measurement(damage=str(cause))
    if rate not in SAMPLE_RATES:
        return Measurement(damage=f"its sample rate, {rate} Hz, is not plausible")
    return Measurement(num_samples, rate, channels, int(kind), damage)


def read(clip: Clip) -> NDArray[np.float32]:
    """Returns a clip's mono samples, [samples].

    Raises Unreadable if the file has changed, since the batch plan and the labels rely on the
    index.
    """
    count = clip.num_samples if clip.start >= 0 else -1
    if clip.kind & Kind.CONTAINER:
        with _opened(clip.path) as file:
            samples, rate = _containers.read(file, clip.start, count, clip.channel)
    else:
        with for_native(clip.path) as source:
            samples, rate = _decoder().read(source, (clip.record, clip.start, count, clip.channel))
    if (len(samples), rate) != (clip.num_samples, clip.sample_rate):
        raise Unreadable("it has changed since it was indexed")
    return samples


def read_in_parts(clip: Clip) -> Iterator[NDArray[np.float32]]:
    """Yields a clip's samples a minute at a time. A record of a shard comes whole."""
    if clip.kind & Kind.FEATURES:
        raise Unreadable("it holds features, and no audio")
    size = _PART_SECONDS * clip.sample_rate
    if clip.num_samples <= size or clip.record >= 0:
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
