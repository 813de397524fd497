"""Pairs the words of a text with those that a model heard, in blocks that agree or differ."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from asrkit._decoding.preparing.spelling import (
    are_same_in_english,
    keys_of,
    letter_distance,
    letters_of,
)
from asrkit.ops._edit_distance import align

Point = tuple[int, int]
"""A place in both texts: the numbers of reference words and of hypothesis words before it."""

_MOST_PEELED_WORDS = 4


class Block(NamedTuple):
    """The fewest words of the reference and the hypothesis that stand for each other."""

    ref: slice
    hyp: slice
    distance: int = 0  # In letters. It is 0 where they say the same.
    letters: int = 0  # On the longer side of a difference.


def compare(
    ref: Sequence[str], hyp: Sequence[str], language: str | None, anchors: Iterable[Point] = ()
) -> list[Block]:
    """Returns blocks that cover both lists of written words, and pass through the `anchors`.

    No two differences are neighbours.
    """
    blocks: list[Block] = []
    start = differs_from = (0, 0)

    def close(end: Point) -> None:
        if differs_from != end:
            blocks.extend(_peeled(ref, hyp, differs_from, end, language))

    for first, last in itertools.pairwise([(0, 0), *anchors, (len(ref), len(hyp))]):
        for end, is_same in _steps(ref, hyp, first, last, language):
            if is_same:
                close(start)
                blocks.append(Block(slice(start[0], end[0]), slice(start[1], end[1])))
                differs_from = end
            start = end
    close((len(ref), len(hyp)))
    return list(_with_amounts_joined(blocks, ref, hyp, language))


def _peeled(
    ref: Sequence[str], hyp: Sequence[str], start: Point, end: Point, language: str | None
) -> list[Block]:
    """Returns a difference, with any words at its edges that are only written otherwise set apart.

    So the "Dr." that follows an unspoken heading is not lost with it.
    """
    first, last = list[Block](), list[Block]()
    rest = _block_of(ref, hyp, start, end, language)
    for is_first in (True, False):
        for _ in range(_MOST_PEELED_WORDS):
            if not rest.distance or max(size(rest.ref), size(rest.hyp)) < 3:
                break
            # One side of such a pair is a single word.
            counts = range(1, _MOST_PEELED_WORDS + 1)
            sizes = dict.fromkeys(pair for n in counts for pair in ((1, n), (n, 1)))
            fitting = [(a, b) for a, b in sizes if a <= size(rest.ref) and b <= size(rest.hyp)]
            edges = [
                (start, (start[0] + a, start[1] + b))
                if is_first
                else ((end[0] - a, end[1] - b), end)
                for a, b in fitting
            ]
            blocks = ((_block_of(ref, hyp, *each, language), each) for each in edges)
            if not (found := next((each for each in blocks if not each[0].distance), None)):
                break
            (first if is_first else last).append(found[0])
            start, end = (found[1][1], end) if is_first else (start, found[1][0])
            rest = _block_of(ref, hyp, start, end, language)
    return [*first, *[rest] * (start != end), *reversed(last)]


def _block_of(
    ref: Sequence[str], hyp: Sequence[str], start: Point, end: Point, language: str | None
) -> Block:
    """Measures the difference between two places."""
    own, theirs = slice(start[0], end[0]), slice(start[1], end[1])
    following = "".join(ref[end[0] : end[0] + 1])
    distance = letter_distance(ref[own], hyp[theirs], language, following)
    letters = max(len(letters_of(side, language)) for side in (ref[own], hyp[theirs]))
    return Block(own, theirs, distance, letters)


def size(words: slice) -> int:
    """Returns the number of words on one side of a block."""
    return int(words.stop - words.start)


def _steps(
    ref: Sequence[str], hyp: Sequence[str], first: Point, last: Point, language: str | None
) -> Iterator[tuple[Point, bool]]:
    """Yields each place at which a word ends in both, and whether the words before it agree."""
    (own, own_ends), (theirs, their_ends) = (
        _keys(words, a, b, language) for words, a, b in zip((ref, hyp), first, last, strict=True)
    )
    i = j = 0
    is_same = True
    for edit in "=" * len(own) if own == theirs else align(own, theirs):
        i, j, is_same = i + (edit != "I"), j + (edit != "D"), is_same and edit == "="
        if i in own_ends and j in their_ends:
            yield (own_ends[i], their_ends[j]), is_same
            is_same = True


def _keys(
    words: Sequence[str], start: int, end: int, language: str | None
) -> tuple[list[str], dict[int, int]]:
    """Returns the keys of a range of words, and by a number of keys, the words that they end.

    A word without a key, such as a lone dash, goes with the one before it.
    """
    keys, ends = list[str](), {0: start}
    for at in range(start, end):
        keys += keys_of(words[at], language)
        ends[len(keys)] = at + 1
    return keys, ends


def _with_amounts_joined(
    blocks: list[Block], ref: Sequence[str], hyp: Sequence[str], language: str | None
) -> Iterator[Block]:
    """Makes one block of an amount that is said in another order, such as "$2 million"."""
    at = 0
    while at < len(blocks):
        first, last = blocks[at], blocks[min(at + 2, len(blocks) - 1)]
        own, theirs = slice(first.ref.start, last.ref.stop), slice(first.hyp.start, last.hyp.stop)
        is_split = at + 2 < len(blocks) and last.distance and first.letters and size(own) < 8
        if is_split and size(theirs) < 8 and are_same_in_english(ref[own], hyp[theirs], language):
            yield Block(own, theirs)
            at += 3
        else:
            yield first
            at += 1
