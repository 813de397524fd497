"""Follows a recording through a text that may be far longer, by runs of letters that both have.

This is patience diff on n-grams: equal runs are paired, the longest chain of pairs that goes
forward in both is kept, and the gaps are searched again with shorter runs.
"""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._decoding.preparing.comparison import Point
from asrkit._decoding.preparing.spelling import keys_of

_RUN_LETTERS = (24, 12, 6)
_LEAST_MOVED_WORDS = 8  # Unmatched speech of this length is sought again in the whole text.
_MOST_ROUNDS = 30  # Of that. Each finds one more passage of each gap, at the least.
_SPARE_WORDS = 10


class Route(NamedTuple):
    """The parts of a text that a recording may follow."""

    words: list[int]  # Of the text, in the order in which they are spoken.
    anchors: list[Point]  # Places in those words and in the hypothesis that belong together.


class _Runs:
    """A hash of the letters that follow the start of each word of a text, for each run length."""

    def __init__(self, words: Sequence[str], language: str | None) -> None:
        keys = ["".join(keys_of(word, language)) for word in words]
        letters, starts = "".join(keys), [0, *itertools.accumulate(map(len, keys))][:-1]
        self.hashes = {
            size: np.fromiter((hash(letters[at : at + size]) for at in starts), np.int64)
            for size in _RUN_LETTERS
        }


class _Table:
    """Finds which of some words of a text start a run."""

    def __init__(self, hashes: NDArray[np.int64], words: Sequence[int]) -> None:
        self._order, self._words = np.argsort(hashes, kind="stable"), words
        self._sorted = hashes[self._order]

    def chain(self, hashes: NDArray[np.int64], start: int = 0) -> list[Point]:
        """Pairs each run's n-th copy with its n-th in the table, and returns the longest chain."""
        order = np.argsort(hashes, kind="stable")
        copies = np.empty(len(hashes), np.int64)
        copies[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
        entries = np.searchsorted(self._sorted, hashes) + copies
        paired = np.flatnonzero(entries < np.searchsorted(self._sorted, hashes, "right"))
        points = zip(self._order[entries[paired]].tolist(), paired.tolist(), strict=True)
        return [(self._words[a], start + b) for a, b in _longest_rising(list(points))]


def find_route(ref: Sequence[str], hyp: Sequence[str], language: str | None) -> Route:
    """Returns the words of `ref` that `hyp` may follow, even out of order or more than once."""
    text, speech = _Runs(ref, language), _Runs(hyp, language)
    coarse = next(filter(None, (_in_whole_text(text, speech, n) for n in _RUN_LETTERS)), [])
    if not coarse:  # Short texts may still agree but for a few letters.
        is_short = len(ref) <= _reach(len(hyp))
        return Route(list(range(len(ref) * is_short)), [])
    route = Route([], [])
    for before, after in itertools.pairwise([None, *coarse, None]):
        heard = slice(before[1] if before else 0, after[1] if after else len(hyp))
        words = _between(before, after, len(ref), _reach(heard.stop - heard.start))
        route.anchors.extend([(len(route.words), heard.start)] * bool(before))
        if min(len(words), heard.stop - heard.start) > 2:
            own = [text.hashes[size][words] for size in _RUN_LETTERS[1:]]
            theirs = [speech.hashes[size][heard] for size in _RUN_LETTERS[1:]]
            route.anchors.extend(_refined(own, theirs, len(route.words), heard.start))
        route.words.extend(words)
    return route


def _in_whole_text(text: _Runs, speech: _Runs, size: int) -> list[Point]:
    """Returns anchors in the order of the speech.

    Speech that a chain passes over is sought in the text beside it, and failing that anywhere.
    """
    own, theirs = text.hashes[size], speech.hashes[size]
    table, found = _Table(own, range(len(own))), list[Point]()
    gaps: list[tuple[Point | None, Point | None]] = [(None, None)]
    for _ in range(_MOST_ROUNDS if size == _RUN_LETTERS[0] else 1):
        searched, gaps = gaps, []
        for before, after in searched:
            start, end = before[1] + 1 if before else 0, after[1] if after else len(theirs)
            if end - start < _LEAST_MOVED_WORDS and (before or after):
                continue
            near = _between(before, after, len(own), _reach(end - start))
            chain = _Table(own[near], near).chain(theirs[start:end], start)
            if chain := chain or table.chain(theirs[start:end], start):
                found += chain
                gaps += itertools.pairwise([before, *chain, after])
    return sorted(found, key=lambda point: point[1])


def _reach(heard: int) -> int:
    """Returns the most words of text that this many of speech may stand for."""
    return 2 * heard + _SPARE_WORDS


def _between(before: Point | None, after: Point | None, total: int, reach: int) -> list[int]:
    """Returns the text between two anchors or, if it is long or goes back, what is near each."""
    if before and after and 0 < after[0] - before[0] <= 2 * reach:
        return list(range(before[0], after[0]))
    following = range(before[0], min(before[0] + reach, total)) if before else ()
    leading = range(max(after[0] - reach, 0), after[0]) if after else ()
    return [*following, *leading]


def _refined(
    own: list[NDArray[np.int64]], theirs: list[NDArray[np.int64]], ref_start: int, hyp_start: int
) -> list[Point]:
    """Returns anchors within a gap, given the hashes of each side for each shorter run."""
    if not (own and len(own[0]) and len(theirs[0])):
        return []
    chain, found = _Table(own[0], range(len(own[0]))).chain(theirs[0]), list[Point]()
    for (a, b), (c, d) in itertools.pairwise([(0, 0), *chain, (len(own[0]), len(theirs[0]))]):
        found.append((ref_start + a, hyp_start + b))
        if min(c - a, d - b) > 2:
            inner = [x[a:c] for x in own[1:]], [x[b:d] for x in theirs[1:]]
            found += _refined(*inner, ref_start + a, hyp_start + b)
    return found


def _longest_rising(points: list[Point]) -> list[Point]:
    """Returns the longest subsequence whose first coordinates rise."""
    tails, lasts, previous = list[int](), list[int](), list[int]()
    for at, (value, _) in enumerate(points):
        length = bisect.bisect_left(tails, value)
        previous.append(lasts[length - 1] if length else -1)
        tails[length : length + 1], lasts[length : length + 1] = [value], [at]
    chain, at = [], lasts[-1] if lasts else -1
    while at >= 0:
        chain.append(points[at])
        at = previous[at]
    return chain[::-1]
