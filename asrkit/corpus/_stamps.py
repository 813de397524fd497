"""Stamps: the size and modification time of each file, which tell when it has changed."""

import time

import numpy as np
from numpy.typing import NDArray

from asrkit._base.parallel import in_parallel
from asrkit._base.remote import RemotePath
from asrkit.corpus import _native
from asrkit.corpus._strings import Strings

Stamps = NDArray[np.int64]  # [files, 2]. The time 0 means that nothing is known.

_CLOCK_STEP = 2_000_000_000  # Nanoseconds. The coarsest file systems count in twos of seconds.


def take(paths: Strings) -> Stamps:
    """Returns the present stamps of these files, [files, 2]. A missing file has a stamp too."""

    def of_chunk(first: int) -> Stamps:
        span = slice(first, first + 4096)
        return _native.stamps(paths.data, paths.starts[span], paths.ends[span])

    stamps = np.concatenate([*in_parallel(of_chunk, range(0, len(paths) + 1, 4096))])
    remote = np.flatnonzero(~stamps.any(axis=1))
    for row, stamp in zip(remote, in_parallel(_remote, paths.take(remote)), strict=True):
        stamps[row] = stamp
    return stamps


def _remote(url: str) -> tuple[int, int]:
    try:
        return RemotePath.of(url).size_and_time()
    except OSError as error:
        return -(error.errno or 1), 1


def to_keep(stamps: Stamps, read_since: int) -> Stamps:
    """Returns the stamps to store, flattened, with the time unknown for recently written files.

    A file that was written just before it was read could change again and keep its stamp.
    """
    times = stamps[:, 1]
    recent = (times > read_since - _CLOCK_STEP) & (times < time.time_ns() + _CLOCK_STEP)
    return np.stack([stamps[:, 0], np.where(recent, 0, times)], axis=1).ravel()


def unchanged(kept: Stamps, stamps: Stamps) -> NDArray[np.bool_]:
    """Returns whether each file is known to be as it was when `kept` was stored, [files]."""
    return np.logical_and((kept.reshape(-1, 2) == stamps).all(axis=1), stamps[:, 1] != 0)
