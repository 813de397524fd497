"""Finds where to cut a long recording and its text together, from a first transcription of it."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrkit._scoring.rates import aligned
from asrkit._text.transcripts import Word

_WORDS_AT_ONCE = 8000  # Pairing them needs memory for the square of this.


class Cut(NamedTuple):
    """A place in both the audio and the text."""

    seconds: float
    words: int  # The number of reference words before it.


def cuts(ref: Sequence[str], hyp: Sequence[Word], seconds: float, most: float) -> Iterator[Cut]:
    """Yields cuts from the start to the end, at most `most` seconds apart.

    `ref` is the known text, with no empty word, and `hyp` is what the model recognised.
    """
    pairs = dict(_pairs(ref, [each.word for each in hyp]))
    middles = [(hyp[at].start + hyp[at].end) / 2 for at in pairs.values()]
    times = np.interp(range(len(ref)), [-1, *pairs, len(ref)], [0, *middles, seconds])

    # Best is a long pause between two words that were both recognised correctly.
    places: list[Cut] = []
    merits: list[tuple[bool, float]] = []
    for number, at in pairs.items():
        if pairs.get(number - 1) == at - 1:
            before, after = hyp[at - 1], hyp[at]
            places.append(Cut((before.end + after.start) / 2, number))
            are_right = (before.word, after.word) == (ref[number - 1], ref[number])
            merits.append((are_right, after.start - before.end))

    yield (cut := Cut(0.0, 0))
    while (limit := cut.seconds + most) < seconds:
        within = range(*(bisect.bisect(places, Cut(at, 0)) for at in (limit - most / 2, limit)))
        blind = Cut(limit, max(int(np.searchsorted(times, limit)), cut.words))
        yield (cut := places[max(within, key=merits.__getitem__)] if within else blind)
    yield Cut(seconds, len(ref))


def _pairs(ref: Sequence[str], hyp: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yields the index in each text of the words that are aligned as a match or a substitution."""
    left = right = 0
    while left < len(ref) and right < len(hyp):
        some, others = ref[left : left + _WORDS_AT_ONCE], hyp[right : right + _WORDS_AT_ONCE]
        steps = aligned(" ".join(some), " ".join(others), by_character=False)
        is_last = max(len(ref) - left, len(hyp) - right) <= _WORDS_AT_ONCE
        # Near the end of a part, a word's counterpart may lie in the next.
        for one, other in steps if is_last else steps[: _WORDS_AT_ONCE // 2]:
            if one and other:
                yield left, right
            left, right = left + bool(one), right + bool(other)
