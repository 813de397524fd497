"""Where a long recording and its text can both be cut, told by the words that a model heard."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrkit._scoring.rates import aligned
from asrkit._text.transcripts import Word

_WORDS_AT_ONCE = 8000  # Pairing them needs memory for the square of this.


class Cut(NamedTuple):
    seconds: float
    words: int  # Of the text, before it.


def cuts(said: Sequence[str], heard: Sequence[Word], seconds: float, most: float) -> Iterator[Cut]:
    """From the start to the end, at most `most` seconds apart. No word in `said` is empty."""
    pairs = dict(_pairs(said, [each.word for each in heard]))
    middles = [(heard[at].start + heard[at].end) / 2 for at in pairs.values()]
    times = np.interp(range(len(said)), [-1, *pairs, len(said)], [0, *middles, seconds])

    # Best is a long pause between two words that were both heard rightly.
    places: list[Cut] = []
    merits: list[tuple[bool, float]] = []
    for number, at in pairs.items():
        if pairs.get(number - 1) == at - 1:
            before, after = heard[at - 1], heard[at]
            places.append(Cut((before.end + after.start) / 2, number))
            are_right = (before.word, after.word) == (said[number - 1], said[number])
            merits.append((are_right, after.start - before.end))

    yield (cut := Cut(0.0, 0))
    while (limit := cut.seconds + most) < seconds:
        within = range(*(bisect.bisect(places, Cut(at, 0)) for at in (limit - most / 2, limit)))
        blind = Cut(limit, max(int(np.searchsorted(times, limit)), cut.words))
        yield (cut := places[max(within, key=merits.__getitem__)] if within else blind)
    yield Cut(seconds, len(said))


def _pairs(said: Sequence[str], heard: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The places of the words that match, or that stand for each other."""
    left = right = 0
    while left < len(said) and right < len(heard):
        some, others = said[left : left + _WORDS_AT_ONCE], heard[right : right + _WORDS_AT_ONCE]
        steps = aligned(" ".join(some), " ".join(others), by_character=False)
        is_last = max(len(said) - left, len(heard) - right) <= _WORDS_AT_ONCE
        # Near the end of a part, a word's counterpart may lie in the next.
        for one, other in steps if is_last else steps[: _WORDS_AT_ONCE // 2]:
            if one and other:
                yield left, right
            left, right = left + bool(one), right + bool(other)
