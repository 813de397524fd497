"""Finds the rows of Train and Test that have the same audio or the same sentence."""

import bisect
import collections
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.parallel import in_parallel
from asrkit._text.normalization import normalize
from asrkit._text.tags import without_tags
from asrkit.corpus import _same_audio, _splits
from asrkit.corpus._index import Index
from asrkit.corpus._roster import PADDING_SECONDS

_LEAST_OVERLAP = 0.5  # Of the shorter of two segments. Neighbours may share a margin.
_MOST_CANDIDATES = 4  # For a re-encoded copy: the rows of its sentence that are nearest in length.
_LEAST_CORRELATION = 0.9
_RATE, _COMPARED_SECONDS = 8000, 4

Pair = tuple[int, int]
"""A row of Train, and one of Test."""


class Leaks(NamedTuple):
    """Each leaked row, with a row of the other split that it repeats."""

    audio: dict[int, int]
    text: dict[int, int]


def find_leaks(corpus: Index, language: str | None) -> Leaks:
    """Compares Train with Test. Sentences are compared without case and punctuation."""
    splits = np.array([each or "" for each in _splits.of_rows(corpus)])
    train, test = (np.flatnonzero(splits == name).tolist() for name in ("train", "test"))
    leaks = Leaks({}, {})
    if not (train and test):
        return leaks
    sentences = [
        normalize(without_tags(each), language).casefold().replace(" ", "") for each in corpus.texts
    ]
    groups = [each for key, each in _shared(train, test, sentences).items() if key]
    train, test = ([row for row in rows if corpus.num_samples[row]] for rows in (train, test))
    same_audio = itertools.chain(
        _overlapping(corpus, train, test), _copied(corpus, train, test), _recoded(corpus, groups)
    )
    same_text = (pair for group in groups for pair in _pairs(*group))
    for found, pairs in zip(leaks, (same_audio, same_text), strict=True):
        for first, second in pairs:
            found.setdefault(first, second)
            found.setdefault(second, first)
    return leaks


_Group = tuple[list[int], list[int]]  # Rows of Train, and of Test.


def _shared(train: list[int], test: list[int], keys: Any) -> dict[Any, _Group]:
    """Returns the rows of each key that both splits have. `keys` gives a row's."""
    groups: dict[Any, _Group] = collections.defaultdict(lambda: ([], []))
    for row in test:
        groups[keys[row]][1].append(row)
    for row in train:
        if keys[row] in groups:
            groups[keys[row]][0].append(row)
    return {key: group for key, group in groups.items() if group[0]}


def _pairs(train: list[int], test: list[int]) -> list[Pair]:
    """Returns enough pairs to name every row."""
    return [*((row, test[0]) for row in train), *((train[0], row) for row in test)]


def _overlapping(corpus: Index, train: list[int], test: list[int]) -> Iterator[Pair]:
    """Yields the rows that list the same stretch of one file."""
    files = list(zip(corpus.paths, corpus.records.tolist(), corpus.skips.tolist(), strict=True))
    starts, sizes, channels = np.maximum(corpus.starts, 0), corpus.num_samples, corpus.channels
    for own, others in _shared(train, test, files).values():
        rows = np.array(own)
        for row in others:
            ends = np.minimum(starts[rows] + sizes[rows], starts[row] + sizes[row])
            shared = ends - np.maximum(starts[rows], starts[row])
            is_same = shared >= _LEAST_OVERLAP * np.minimum(sizes[rows], sizes[row])
            is_same &= (channels[rows] == channels[row]) | (
                np.minimum(channels[rows], channels[row]) < 0
            )
            yield from ((each, row) for each in rows[is_same].tolist())


def _copied(corpus: Index, train: list[int], test: list[int]) -> Iterator[Pair]:
    """Yields the rows with equal samples, whatever their texts. Only equal lengths are read."""
    groups = _shared(train, test, corpus.num_samples.tolist()).values()
    train, test = ([row for group in groups for row in group[side]] for side in (0, 1))

    def checksum(row: int) -> int:
        samples = _same_audio.first_samples(corpus, row)
        return hash(samples.tobytes()) if samples.any() else row

    sums = dict(zip(train + test, in_parallel(checksum, train + test), strict=True))
    for group in _shared(train, test, sums).values():
        yield from _pairs(*group)


def _recoded(corpus: Index, groups: list[_Group]) -> Iterator[Pair]:
    """Yields the rows of one sentence whose waveforms agree, though not to the last bit."""
    seconds, pairs = corpus.seconds.tolist(), list[Pair]()
    for train, test in groups:
        train = sorted(train, key=seconds.__getitem__)
        for row in test:
            at = bisect.bisect(train, seconds[row], key=seconds.__getitem__)
            near = train[max(at - _MOST_CANDIDATES // 2, 0) : at + _MOST_CANDIDATES // 2]
            pairs += [(x, row) for x in near if abs(seconds[x] - seconds[row]) <= PADDING_SECONDS]

    def are_alike(pair: Pair) -> bool:
        first, second = (_beginning(corpus, row) for row in pair)
        if not (first.any() and second.any()):
            return False
        size = 2 * _RATE * _COMPARED_SECONDS
        products = np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size).conj())
        energy = np.linalg.norm(first) * np.linalg.norm(second)
        return bool(np.abs(products).max() >= _LEAST_CORRELATION * energy)

    return itertools.compress(pairs, in_parallel(are_alike, pairs))


def _beginning(corpus: Index, row: int) -> NDArray[np.float64]:
    """Returns a row's first seconds at a common rate, without their mean."""
    rate = int(corpus.sample_rates[row])
    samples = np.nan_to_num(_same_audio.first_samples(corpus, row)[: _COMPARED_SECONDS * rate])
    if len(samples) < 2:
        return np.zeros(0)
    times = np.arange(0, len(samples) - 1, rate / _RATE)
    return np.interp(times, np.arange(len(samples)), samples - samples.mean())
