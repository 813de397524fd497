"""Divides timed words into subtitles: at pauses and sentences, and if need be at clauses."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from asrkit._text.punctuation import ends_clause, ends_sentence, is_lone_mark, opens
from asrkit._text.transcripts import Word
from asrkit._text.writing_systems import is_unspaced, join_words

# Common subtitling practice.
_LINE_CHARACTERS, _UNSPACED_LINE_CHARACTERS = 42, 16
_MIN_CUE_SECONDS, MAX_CUE_SECONDS, _PAUSE_SECONDS = 1.0, 7.0, 0.7
_FEWEST_LAST_WORDS = 3  # Of a sentence, in a cue of their own.


class Cue(NamedTuple):
    """A subtitle."""

    start: float
    end: float
    text: str
    speaker: str = ""


def cues(words: Sequence[Word], seconds: float) -> Iterator[tuple[float, float, str]]:
    """Yields each subtitle's (start, end, text), for an utterance that lasts `seconds`.

    The text has one or two lines. A short cue stays up for longer, if there is time before the
    next.
    """
    return ((cue.start, cue.end, cue.text) for cue, _ in counted_cues(words, seconds))


def counted_cues(words: Sequence[Word], seconds: float) -> Iterator[tuple[Cue, int]]:
    """Yields each subtitle, with its number of words."""
    unspaced = is_unspaced(each.word for each in words)
    width = _UNSPACED_LINE_CHARACTERS if unspaced else _LINE_CHARACTERS
    words, counts = _with_lone_marks(words)
    first = 0
    while first < len(words):
        end = _cue_end(words, first, width)
        start, last = words[first].start, words[end - 1].end
        next_start = words[end].start if end < len(words) else seconds
        until = max(last, min(start + _MIN_CUE_SECONDS, next_start))
        yield Cue(start, until, _two_lines(words[first:end], width)), sum(counts[first:end])
        first = end


def _with_lone_marks(words: Sequence[Word]) -> tuple[list[Word], list[int]]:
    """Joins each mark that stands alone to its word. Also returns how many words each one holds."""
    joined: list[Word] = []
    counts: list[int] = []
    is_open = False  # Whether the last one is marks that wait for their word.
    for each in words:
        is_mark = is_lone_mark(each.word)
        if is_open or (joined and is_mark and not opens(each.word, joined[-1].word)):
            text = join_words([joined[-1].word, each.word])
            joined[-1] = dataclasses.replace(each if is_open else joined[-1], word=text)
            counts[-1] += 1
            is_open = is_open and is_mark
        else:
            joined.append(each)
            counts.append(1)
            is_open = is_mark
    return joined, counts


def _cue_end(words: Sequence[Word], first: int, width: int) -> int:
    """Returns the index after the last word of the cue that starts at word `first`."""
    start, end = words[first].start, first + 1
    while _pause(words, end) < _PAUSE_SECONDS:
        if _is_sentence_end(words, end) and words[end].start - start >= _MIN_CUE_SECONDS:
            break
        longest = max(map(len, _two_lines(words[first : end + 1], width).split("\n")))
        if longest > width or words[end].end - start > MAX_CUE_SECONDS:
            return _full_cue_end(words, first, end)
        end += 1
    return end


def _full_cue_end(words: Sequence[Word], first: int, limit: int) -> int:
    """Returns where to end a cue that has no room for word `limit`.

    That is its last sentence, else a clause after its first quarter, else the longest pause in its
    second half.
    """
    for end in range(limit, first, -1):
        if _is_sentence_end(words, end):
            return end
    for end in range(limit, first + (limit - first) // 4, -1):
        if ends_clause(words[end - 1].word):
            return end
    ends = range(limit, (first + limit) // 2, -1)
    for after in range(limit + 1, min(limit + _FEWEST_LAST_WORDS, len(words) + 1)):
        # No later word may matter, since cues are printed while the words still come.
        is_known = words[after - 1].start <= words[first].start + MAX_CUE_SECONDS
        if is_known and _is_sentence_end(words, after):
            ends = ends[limit + _FEWEST_LAST_WORDS - after :] or ends
            break
    return max(ends, key=lambda end: _pause(words, end))


def _pause(words: Sequence[Word], end: int) -> float:
    return words[end].start - words[end - 1].end if end < len(words) else math.inf


def _is_sentence_end(words: Sequence[Word], end: int) -> bool:
    return ends_sentence(words[end - 1].word, words[end].word if end < len(words) else "")


def _two_lines(words: Sequence[Word], width: int) -> str:
    """Returns the words as one line if they fit `width`, or else as two of nearly equal length.

    The first ends at a clause, if both then fit and neither is very short.
    """
    names = [each.word for each in words]
    if len(whole := join_words(names)) <= width or len(names) == 1:
        return whole
    pairs = {at: (join_words(names[:at]), join_words(names[at:])) for at in range(1, len(names))}
    at_clauses = [
        pair
        for at, pair in pairs.items()
        if ends_clause(names[at - 1]) and all(width / 4 <= len(line) <= width for line in pair)
    ]
    return "\n".join(min(at_clauses or pairs.values(), key=lambda pair: max(map(len, pair))))
