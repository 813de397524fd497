"""Finds the segments of a long recording whose words a loose transcript has right."""

import collections
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from asrkit._decoding.preparing.anchors import find_route
from asrkit._decoding.preparing.comparison import Block, compare, size
from asrkit._decoding.preparing.cutting import Piece, choose_spans
from asrkit._decoding.preparing.spelling import keys_of, letter_distance
from asrkit._decoding.preparing.suspicion import LIKELY_WRONG, is_beyond_mishearing
from asrkit._text.loose_text import WrittenWord, text_of
from asrkit._text.transcripts import Word

Judge = Callable[[Sequence[str], Sequence[Block]], Sequence[float]]
"""Takes reference words and some of their differences, and returns the suspicion of each."""

_SECOND_COST = 1.5  # So a segment gives up a second or two to end in a pause.
_CHANCE_NATS = 6  # By which a passage must be less likely than a match somewhere in the text.
_DIFFERENCE_NATS = 3  # Taken off for each word that differs wholly.
_SURE_NATS, _LEAST_SHARE = 150, 0.25  # One passage that long, or that share, proves a transcript.


class Segment(NamedTuple):
    """A part of the recording, in seconds, with its text as it is written."""

    start: float
    end: float
    text: str
    confidence: float


class Segmentation(NamedTuple):
    """The segments, and what has no counterpart."""

    segments: list[Segment]
    unspoken: list[slice]  # Of the written words.
    unwritten: list[slice]  # Of the words that were heard.


class _Match(NamedTuple):
    """A block, with its words' places in the whole text."""

    block: Block
    words: list[int]
    follows_jump: bool  # Whether the text skips or goes back just before it.
    is_possible: bool  # Whether its text may be what was said.


def segment(
    ref: Sequence[WrittenWord],
    hyp: Sequence[Word],
    seconds: float,
    most: float,
    language: str | None,
    judge: Judge,
) -> Segmentation | None:
    """Returns segments of at most `most` seconds, or None if the text is another recording's."""
    written, heard = [each.text for each in ref], [each.word for each in hyp]
    route = find_route(written, heard, language)
    blocks = compare([written[at] for at in route.words], heard, language, route.anchors)
    matches, said = _matches(blocks, route.words, ref, heard, language)
    if not (kept := _in_passages(matches, written, len(heard), language)):
        return None
    doubtful = [at for at in sorted(kept) if matches[at].block.distance]
    suspicions = dict(
        zip(doubtful, judge(said, [matches[at].block for at in doubtful]), strict=True)
    )
    kept -= {at for at, each in suspicions.items() if each >= LIKELY_WRONG}

    own, pieces = _pieces(matches, kept, ref, hyp)
    segments = []
    for span in choose_spans(pieces, seconds, most, _SECOND_COST):
        words, confidences = list[WrittenWord](), list[float]()
        for at in own[span.pieces]:
            words += [ref[each] for each in matches[at].words]
            block = matches[at].block
            sure = min((each.confidence for each in hyp[block.hyp]), default=1)
            # A word that the model did not write has at most an even chance.
            confidences += [0.5 - suspicions[at] if block.distance else sure] * size(block.ref)
        if words:
            confidence = round(statistics.fmean(confidences), 4)
            segments.append(Segment(span.start, span.end, text_of(words), confidence))

    is_spoken, is_written = [False] * len(ref), [False] * len(hyp)
    for match in map(matches.__getitem__, kept):
        is_written[match.block.hyp] = [True] * size(match.block.hyp)
        for at in match.words:
            is_spoken[at] = True
    return Segmentation(segments, _unspoken(ref, is_spoken), list(_false_runs(is_written)))


def _matches(
    blocks: list[Block],
    route: list[int],
    ref: Sequence[WrittenWord],
    heard: Sequence[str],
    language: str | None,
) -> tuple[list[_Match], list[str]]:
    """Drops the notes that were not heard. Also returns the words that the new blocks refer to."""
    matches, said, last = list[_Match](), list[str](), None
    for block in blocks:
        words = route[block.ref]
        follows_jump = bool(words) and last is not None and words[0] != last + 1
        has_jump = any(b != a + 1 for a, b in itertools.pairwise(words))
        last = words[-1] if words else last
        if block.distance and len(rest := [at for at in words if not ref[at].is_note]) < len(words):
            distance = letter_distance([ref[at].text for at in rest], heard[block.hyp], language)
            if distance < block.distance:
                words, block = rest, block._replace(distance=distance)
        block = block._replace(ref=slice(len(said), len(said) + len(words)))
        said += [ref[at].text for at in words]
        is_possible = not (has_jump or is_beyond_mishearing(block))
        if words or size(block.hyp) or follows_jump or has_jump:
            matches.append(_Match(block, words, follows_jump, is_possible))
    return matches, said


def _in_passages(
    matches: list[_Match], written: Sequence[str], num_heard: int, language: str | None
) -> set[int]:
    """Returns the matches that lie in a passage too long for chance, if the text is the right one.

    A word counts for its surprisal in the text, so a passage of digits must be longer than prose.
    """
    counts = collections.Counter(keys_of(word, language) for word in written)

    def nats(match: _Match) -> float:
        if match.block.distance:
            share = match.block.distance / max(match.block.letters, match.block.distance)
            return -_DIFFERENCE_NATS * share**2 * max(len(match.words), 1)
        return sum(
            math.log(len(written) / counts[keys_of(written[at], language)]) for at in match.words
        )

    kept, best, least = set[int](), 0.0, _CHANCE_NATS + math.log(len(written))
    for passage in _passages(matches):
        total = sum(nats(matches[at]) for at in passage)
        same = sum(len(matches[at].words) for at in passage if not matches[at].block.distance)
        if total >= least or 2 * same > max(len(written), num_heard):
            kept.update(passage)
            best = max(best, total)
    share = sum(len(matches[at].words) for at in kept) / min(len(written), max(num_heard, 1))
    return kept if best >= _SURE_NATS or share >= _LEAST_SHARE else set()


def _passages(matches: list[_Match]) -> Iterator[list[int]]:
    """Yields the runs of possible matches that go straight through the text."""
    passage: list[int] = []
    for at, match in enumerate(matches):
        if match.follows_jump or not match.is_possible:
            yield passage
            passage = []
        passage += [at] * match.is_possible
    yield passage


def _pieces(
    matches: list[_Match], kept: set[int], ref: Sequence[WrittenWord], hyp: Sequence[Word]
) -> tuple[list[int], list[Piece]]:
    """Returns the pieces to cut between, and the match that each is.

    Where only one side has a word, no one can tell on which side of a cut it would belong.
    """
    own, pieces = list[int](), list[Piece]()
    is_detached = is_attached = False
    for at, (block, words, follows_jump, _) in enumerate(matches):
        heard, is_detached = hyp[block.hyp], is_detached or follows_jump
        is_inside = {at - 1, at, at + 1} <= kept and not (
            is_detached or matches[at + 1].follows_jump
        )
        if not heard and not (is_inside and pieces):
            is_detached, is_attached = True, False
            continue
        is_one_sided = (bool(block.distance) and not (heard and words)) or not heard
        start, end = (heard[0].start, heard[-1].end) if heard else (pieces[-1].end,) * 2
        is_usable = at in kept and (is_inside or not is_one_sided)
        is_one_sided &= is_usable
        follows_break = bool(words) and ref[words[0]].follows_break
        text = text_of([ref[each] for each in words])
        flags = (is_usable, follows_break, is_detached, is_attached or is_one_sided)
        own.append(at)
        pieces.append(Piece(text, start, end, *flags))
        is_detached, is_attached = False, is_one_sided
    return own, pieces


def _unspoken(ref: Sequence[WrittenWord], is_spoken: list[bool]) -> list[slice]:
    """Returns the runs of unspoken words. A note within one does not end it."""
    others = [at for at, each in enumerate(ref) if not each.is_note]
    runs = _false_runs([is_spoken[at] for at in others])
    return [slice(others[each.start], others[each.stop - 1] + 1) for each in runs]


def _false_runs(flags: list[bool]) -> Iterator[slice]:
    start = 0
    for flag, run in itertools.groupby(flags):
        end = start + sum(1 for _ in run)
        if not flag:
            yield slice(start, end)
        start = end
