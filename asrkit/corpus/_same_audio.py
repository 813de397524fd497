"""Tells whether two rows have the same audio: within a corpus, and after it has been re-encoded."""

import collections
import contextlib

import numpy as np
from numpy.typing import NDArray

from asrkit._base.parallel import in_parallel
from asrkit.corpus import _audio
from asrkit.corpus._audio import Clip
from asrkit.corpus._index import Index
from asrkit.corpus._native import Unreadable
from asrkit.corpus._roster import Hashes, crcs, mixed
from asrkit.corpus._strings import Rows

CONTOUR_FRAMES = 200
_FRAME_SECONDS = 0.02
_BAND = slice(6, 68)  # 300 to 3,400 Hz, which even a telephone's codec keeps.
_RANGE_DB = 30  # What is quieter than this below the peak depends on the codec.
_MOST_SHIFT_FRAMES = 7  # An encoder's delay.
_MOST_DIFFERENCE_DB = 2.0
_MOST_COPIES = 4

Contours = NDArray[np.uint8]
"""The loudness of the start of some clips in dB, from 1 up, and 0 past the end: [clips, frames]."""


def places(corpus: Index) -> Hashes:
    """Returns a hash of where each row's samples are stored, [rows]."""
    numbers = (corpus.records, corpus.skips, corpus.starts, corpus.num_samples, corpus.channels)
    unread = np.where(corpus.num_samples > 0, -1, np.arange(len(corpus)))  # They share nothing.
    return mixed(crcs(corpus.paths), *numbers, unread)


def copies_of(corpus: Index, rows: Rows) -> Rows:
    """Returns the other rows that have the text and the samples of one of these.

    That finds a file that was copied, or packed twice. Only rows of equal text and length are
    read, and none where there are many such, as among keywords that all last a second.
    """
    is_given = np.zeros(len(corpus), bool)
    is_given[rows] = True
    near = np.flatnonzero(np.isin(corpus.num_samples, corpus.num_samples[rows]))
    keys = mixed(crcs(corpus.texts.take(near)), corpus.num_samples[near])
    _, codes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    given = np.bincount(codes, is_given[near])
    is_open = ((given > 0) & (given < counts) & (counts <= _MOST_COPIES))[codes]
    suspects, alike = near[is_open].tolist(), collections.defaultdict(list)
    sums = in_parallel(lambda row: hash(first_samples(corpus, row).tobytes() or row), suspects)
    for row, code, checksum in zip(suspects, codes[is_open].tolist(), sums, strict=True):
        alike[code, checksum].append(row)
    found = [row for group in alike.values() if is_given[group].any() for row in group]
    return np.setdiff1d(np.array(found, np.int64), rows)


def contours_of(corpus: Index, rows: Rows) -> Contours:
    """Reads these rows. One that has no audio, or cannot be read, gets zeros."""
    contours = np.zeros([len(rows), CONTOUR_FRAMES], np.uint8)
    clips = in_parallel(lambda row: first_samples(corpus, row), rows)
    for contour, samples, rate in zip(contours, clips, corpus.sample_rates[rows], strict=True):
        size = round(_FRAME_SECONDS * rate)
        if count := min(len(samples) // size, CONTOUR_FRAMES):
            frames = np.nan_to_num(samples[: count * size]).reshape(count, size).astype(float)
            band = np.fft.rfft(frames)[:, _BAND]
            decibels = 10 * np.log10(np.square(np.abs(band)).sum(axis=1) + 1e-12)
            contour[:count] = np.maximum(decibels - decibels.max() + _RANGE_DB, 0).round() + 1
    return contours


def sound_alike(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> bool:
    """Returns whether two contours could be of one recording. An empty one is like any other."""
    first, second = first[first > 0], second[second > 0]
    if min(len(first), len(second)) <= _MOST_SHIFT_FRAMES:
        return True
    pairs = [
        pair
        for shift in range(_MOST_SHIFT_FRAMES + 1)
        for pair in ((first[shift:], second), (first, second[shift:]))
    ]
    return any(_difference(*pair) <= _MOST_DIFFERENCE_DB for pair in pairs)


def _difference(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> float:
    """Returns the mean difference in dB over the frames in which either is not silent."""
    first, second = first[: len(second)], second[: len(first)]
    gaps = (first.astype(float) - second)[(first > 1) | (second > 1)]
    return float(np.abs(gaps - np.median(gaps)).mean()) if len(gaps) else np.inf


def first_samples(corpus: Index, row: int) -> NDArray[np.float32]:
    """Returns a row's first minute, or nothing if that cannot be read."""
    with contextlib.suppress(Unreadable, OSError):
        if corpus.num_samples[row]:
            return next(_audio.read_in_parts(Clip.of(corpus, row)))
    return np.zeros(0, np.float32)
