"""Reads a batch of clips inside tf.data."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import RunError
from asrkit._base.parallel import REQUESTS_AT_ONCE, in_parallel
from asrkit._base.retries import StoreError
from asrkit.core import Padded
from asrkit.corpus import _audio
from asrkit.corpus._audio import Clip
from asrkit.corpus._index import Index, Kind
from asrkit.corpus._native import Unreadable
from asrkit.inputs._cache import AudioCache, HandedOn
from asrkit.inputs._read_ahead import ReadAhead, Samples
from asrkit.ops._tensor_ops import read_clips

_STORE_ERROR = "the store failed: "

_handed_on = HandedOn()
"""The remote clips that statistics were measured on, which the first epoch need not fetch again."""


class Clips(NamedTuple):
    """Clips as tensors: their paths, [clips], and their other fields, [clips, 8]."""

    paths: tf.Tensor
    numbers: tf.Tensor

    @classmethod
    def of(cls, index: Index) -> Self:
        """Returns the clips of all of an index's rows."""
        paths = tf.constant([os.fsencode(path) for path in index.paths], tf.string)
        return cls(paths, tf.constant(_audio.numbers_of(index)))

    def field(self, name: str) -> tf.Tensor:
        """Returns one field of Clip, [clips]."""
        return self.numbers[:, Clip._fields.index(name) - 1]


Reader = Callable[[Clips], tuple[Padded, tf.Tensor]]
"""Returns the samples, [batch, samples], and whether each clip is as the index says."""

OrderedReader = Callable[[Clips, tf.Tensor], tuple[Padded, tf.Tensor]]
"""A Reader that also takes the place of the batch's first row among all that it is to read."""


def is_read_natively(index: Index, cache: AudioCache | None) -> bool:
    """Returns False if remote files, PyAV or the cache need a reader in Python."""
    return not cache and not index.has(Kind.REMOTE | Kind.CONTAINER).any()


def read_as_integers(clips: Clips, width: tf.Tensor) -> tuple[Padded, tf.Tensor]:
    """Does what a native Reader does, but gives 16-bit samples, [batch, width]."""
    return _read_natively(clips, width)


def reader_for(index: Index, cache: AudioCache | None) -> Reader:
    """Returns what reads the clips of this index."""
    if is_read_natively(index, cache):
        return _read_natively
    read = _clip_reader(cache)
    if index.has(Kind.REMOTE).any():
        return functools.partial(
            _read_in_python, lambda clips: in_parallel(read, clips, REQUESTS_AT_ONCE)
        )
    return functools.partial(_read_in_python, lambda clips: map(read, clips))


@contextlib.contextmanager
def reader_in_order(
    index: Index, cache: AudioCache | None, will_read_again: bool
) -> Iterator[OrderedReader]:
    """Gives a reader for all of an index's rows, in order.

    It fetches remote clips ahead. With `will_read_again`, it keeps each for the next reader.
    """
    if not index.has(Kind.REMOTE).any():
        read = reader_for(index, cache)
        yield lambda clips, start: read(clips)
        return
    with contextlib.closing(ReadAhead(index, _clip_reader(cache, will_read_again))) as ahead:
        yield functools.partial(
            _read_in_python, lambda clips, start: ahead.rows(int(start), int(start) + len(clips))
        )


def store_error_in(error: tf.errors.OpError) -> StoreError | None:
    """Returns the StoreError that a reader raised inside a graph, which keeps only its text."""
    found = re.search(f"{_STORE_ERROR}(.*)", error.message)
    return found and StoreError(found[1])


def _clip_reader(
    cache: AudioCache | None, will_read_again: bool = False
) -> Callable[[Clip], Samples]:
    """Returns what reads one clip. A store that fails is no fault of the clip's, and raises."""
    if cache:
        cache.open_storage()
    fetch = _handed_on.give if will_read_again else _handed_on.take

    def read(clip: Clip) -> Samples:
        if not clip.num_samples:
            return np.zeros(0, np.float32)
        try:
            return cache.read_clip(clip, fetch) if cache else fetch(clip)
        except Unreadable:
            return None

    return read


def _read_natively(clips: Clips, width: tf.Tensor | None = None) -> tuple[Padded, tf.Tensor]:
    names = ("record", "start", "num_samples", "channel", "sample_rate")
    record, start, count, channel, rate = map(clips.field, names)
    wanted = tf.where(start < 0, start, count)  # A whole file is read whole, in case it has grown.
    size = tf.where((clips.field("kind") & int(Kind.EMBEDDED)) != 0, clips.field("size"), 0)
    audio, rates = read_clips(
        clips.paths,
        tf.stack([record, start, wanted, channel], 1),
        tolerant=True,
        embedded=tf.stack([size, clips.field("skip")], 1),
        width=width,
    )
    is_read = (tf.cast(audio.lengths, tf.int64) == count) & (tf.cast(rates, tf.int64) == rate)
    return Padded(audio.values, tf.where(is_read, audio.lengths, 0)), is_read


def _read_in_python(
    read: Callable[..., Iterable[Samples]], clips: Clips, *others: tf.Tensor
) -> tuple[Padded, tf.Tensor]:
    """Calls `read` with a list of the clips, and with the values of the other tensors."""

    def read_all(paths: NDArray[Any], numbers: NDArray[np.int64], *values: Any) -> Any:
        rows = [Clip(os.fsdecode(p), *n) for p, n in zip(paths, numbers.tolist(), strict=True)]
        lengths = np.array([clip.num_samples for clip in rows], np.int32)
        samples = np.zeros([len(rows), lengths.max(initial=0)], np.float32)
        is_read = np.zeros(len(rows), bool)
        try:
            for row, found in enumerate(read(rows, *values)):
                if found is not None:
                    samples[row, : lengths[row]], is_read[row] = found, True
        except StoreError as error:
            if not is_traced:
                raise
            raise RunError(f"{_STORE_ERROR}{error}") from None
        return samples, lengths * is_read, is_read

    is_traced, types = not tf.executing_eagerly(), [tf.float32, tf.int32, tf.bool]
    samples, lengths, is_read = tf.numpy_function(read_all, [*clips, *others], types)
    audio = Padded(tf.ensure_shape(samples, [None, None]), tf.ensure_shape(lengths, [None]))
    return audio, tf.ensure_shape(is_read, [None])
