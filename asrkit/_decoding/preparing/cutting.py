"""Chooses where to cut timed words into segments of a length to train on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._text.punctuation import ends_clause, ends_sentence, is_lone_mark, opens
from asrkit._text.transcripts import Word

_MARGIN_SECONDS = 0.4  # Of audio on each side of a segment, where the pause has room.
_LONGEST_PAUSE_SECONDS = 2.0  # Within a segment.
_CLEAR_PAUSE_SECONDS = 0.3
_SHORT_SECONDS, _LONG_SHARE = 3.0, 0.6  # Segments do best between this, and this share of the most.

# Costs. Each of a segment's two edges has the first three.
_NO_PAUSE_COST, _CLAUSE_COST, _PHRASE_COST = 2.0, 0.4, 0.8
_ATTACHED_COST = 20.0
_SEGMENT_COST, _SHORT_COST, _LONG_COST = 0.3, 1.0, 1.5
KEEP_ALL = 1e6
"""A `second_cost` at which only a word that no segment can hold is left out."""


class Piece(NamedTuple):
    """Words that are kept together, or left out together. Times are in seconds."""

    text: str
    start: float
    end: float
    is_usable: bool = True
    follows_break: bool = False  # Whether a paragraph or a speaker's turn starts with it.
    is_detached: bool = False  # Whether no segment may hold both it and the piece before.
    is_attached: bool = False  # Whether to avoid a cut between it and the piece before.


class Span(NamedTuple):
    """A segment: some pieces, and the audio that holds them."""

    pieces: slice
    start: float
    end: float


def pieces_of(words: Sequence[Word]) -> list[Piece]:
    """Returns a piece for each word."""
    return [Piece(each.word, each.start, each.end) for each in words]


def choose_spans(
    pieces: Sequence[Piece], seconds: float, most: float, second_cost: float
) -> list[Span]:
    """Returns the cheapest segments of at most `most` seconds, in a recording of `seconds`.

    An edge costs less in a longer pause and at the end of a sentence. Each second of usable words
    that is left out costs `second_cost`.
    """
    if not pieces:
        return []
    begins, ends = (np.array(x) for x in zip(*((p.start, p.end) for p in pieces), strict=True))
    pauses = begins[1:] - ends[:-1]
    margins = np.minimum(pauses / 2, _MARGIN_SECONDS)
    starts = np.maximum(begins - np.r_[_MARGIN_SECONDS, margins], 0)
    stops = np.minimum(ends + np.r_[margins, _MARGIN_SECONDS], seconds)
    edges = np.r_[0, list(map(_edge_cost, pieces, pieces[1:])), 0]

    # costs[n] is the least for the first n pieces, whose last segment starts at firsts[n], or -1.
    costs, firsts, first = np.zeros(len(pieces) + 1), np.full(len(pieces) + 1, -1), 0
    for at, piece in enumerate(pieces):
        if piece.is_detached or (at and pauses[at - 1] > _LONGEST_PAUSE_SECONDS):
            first = at
        while first <= at and (not piece.is_usable or stops[at] - starts[first] > most):
            first += 1
        costs[at + 1] = costs[at] + second_cost * max(stops[at] - starts[at], 0.01)
        if first <= at:
            own = _length_cost(stops[at] - starts[first : at + 1], most) + edges[first : at + 1]
            totals = costs[first : at + 1] + own + edges[at + 1]
            if totals.min() <= costs[at + 1]:
                costs[at + 1], firsts[at + 1] = totals.min(), first + totals.argmin()

    spans, end = [], len(pieces)
    while end:
        if (first := int(firsts[end])) >= 0 and starts[first] < stops[end - 1]:
            spans.append(Span(slice(first, end), float(starts[first]), float(stops[end - 1])))
        end = first if first >= 0 else end - 1
    return spans[::-1]


def _edge_cost(left: Piece, right: Piece) -> float:
    before, after = left.text.rpartition(" ")[2], right.text.partition(" ")[0]
    closes = after == right.text and is_lone_mark(after) and not opens(after, before)
    if right.is_attached or closes or (is_lone_mark(before) and opens(before, "")):
        return _ATTACHED_COST
    cost = _NO_PAUSE_COST * max(1 - (right.start - left.end) / _CLEAR_PAUSE_SECONDS, 0)
    if right.follows_break or ends_sentence(before, after):
        return cost
    # Where the text gives no hint, a long pause is the likeliest end of a sentence.
    doubt = max(1 - (right.start - left.end) / _LONGEST_PAUSE_SECONDS * 2, 0.1)
    return cost + doubt * (_CLAUSE_COST if ends_clause(before) else _PHRASE_COST)


def _length_cost(seconds: NDArray[np.float64], most: float) -> NDArray[np.float64]:
    too_short = np.maximum(1 - seconds / min(_SHORT_SECONDS, _LONG_SHARE * most), 0)
    too_long = np.maximum(seconds / most - _LONG_SHARE, 0) / (1 - _LONG_SHARE)
    return _SEGMENT_COST + _SHORT_COST * too_short + _LONG_COST * too_long
