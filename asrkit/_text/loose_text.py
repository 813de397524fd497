"""Reads a text that was written for people, such as a book or minutes, as its words."""

import collections
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from asrkit._text.dictionary_words import divided
from asrkit._text.punctuation import is_lone_mark, opens, said_span
from asrkit._text.tags import TAG
from asrkit._text.writing_systems import join_words, untagged_word_spans

Line = tuple[int, str]
"""A line's number in its file, and its text."""

_HYPHENS = "-\u2010\u00ad\u00ac"  # The last is how OCR shows a soft hyphen.
_BROKEN = regex.compile(rf"\w[{_HYPHENS}]$")
_SPEAKER = regex.compile(
    r"(?:>>\s*)?[^\s:\uff1a]{1,30}(?: [^\s:\uff1a]{1,30}){0,5} ?(?::(?!\S)|\uff1a)"
)
_ASIDE = regex.compile(r"\([^()]{1,60}\)|\uff08[^\uff08\uff09]{1,60}\uff09")
_TIME = regex.compile(r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?(?!\S)")
_PAGE_NUMBER = regex.compile(r"\W{0,3}\d{1,4}\W{0,3}")
_SAID = regex.compile(r"[\p{L}\p{N}\p{Sc}%&+=\u00b0\u00a7]")
_LETTER = regex.compile(r"\p{L}")
_RUN_TOGETHER = regex.compile(r"\p{Line_Break=Complex_Context}")


class WrittenWord(NamedTuple):
    """A word as the text spells it, with its punctuation."""

    text: str
    line: int
    is_spaced: bool = True  # Whether a space comes before it.
    follows_break: bool = False  # Whether it starts a paragraph or a speaker's turn.
    is_note: bool = False  # Whether it is probably unspoken: a speaker's name, or a page number.


def text_of(words: Sequence[WrittenWord]) -> str:
    """Returns words as they are written."""
    return "".join(" " * each.is_spaced + each.text for each in words).strip()


def words_in(lines: Iterable[Line]) -> list[WrittenWord]:
    """Returns the words of some lines, with hyphenation undone, and without tags or ornaments."""
    words: list[WrittenWord] = []
    is_after_gap = True
    for number, line in lines:
        line = " ".join(TAG.sub(" ", unicodedata.normalize("NFC", line)).split())
        if own := list(_words_of_line(number, line)):
            own[0] = own[0]._replace(follows_break=is_after_gap or own[0].follows_break)
            if words and not is_after_gap:
                own[0] = own[0]._replace(is_spaced=_needs_space(words[-1].text, own[0].text))
        words += own
        is_after_gap = not line
    return [each for each in _with_marks_attached(_unhyphenated(words)) if _SAID.search(each.text)]


def _words_of_line(number: int, line: str) -> Iterator[WrittenWord]:
    time = _TIME.match(line)
    speaker = _SPEAKER.match(line, time.end() + 1 if time else 0)
    turn = max(each.end() if each else 0 for each in (time, speaker))  # Where the speech starts.
    noted = set(range(len(line) if _PAGE_NUMBER.fullmatch(line) else turn))
    noted.update(at for each in _ASIDE.finditer(line) for at in range(*each.span()))
    last = -1
    for start, end in _spans(line):
        text, is_spaced = line[start:end], not start or line[start - 1] == " "
        follows_break = bool(speaker) and (last < 0 or last < turn <= start)
        is_note, last = start in noted or not _SAID.search(text), start
        yield WrittenWord(text, number, is_spaced, follows_break, is_note)


def _spans(line: str) -> Iterator[tuple[int, int]]:
    """Yields where each word starts and ends. Thai and its like are divided by a dictionary."""
    for start, end in untagged_word_spans(line):
        if not _RUN_TOGETHER.search(line, start, end):
            yield start, end
            continue
        for word in divided(line[start:end]).split():
            yield start, (start := start + len(word))


def _needs_space(left: str, right: str) -> bool:
    """Returns whether the end of a line between two words stands for a space."""
    return " " in join_words([left[-1], right[0]]) and not left.endswith(("\u2014", "--"))


def _unhyphenated(words: list[WrittenWord]) -> list[WrittenWord]:
    """Joins the halves of each word that a line's end broke, even across a page number."""
    counts = collections.Counter(_bare(each.text) for each in words)
    joined: list[WrittenWord] = []
    broken = None  # The place in `joined` of a first half.
    for word, following in itertools.zip_longest(words, words[1:]):
        if broken is not None and _LETTER.search(word.text):
            first = joined[broken]
            joined[broken] = first._replace(text=_whole(first.text, word.text, counts))
            broken = None
            continue
        ends_line = not following or following.line != word.line
        if ends_line and _BROKEN.search(word.text) and _LETTER.search(word.text):
            broken = len(joined)
        elif not word.is_note:
            broken = None
        joined.append(word)
    return [
        w._replace(text=w.text.replace("\u00ad", "")) if "\u00ad" in w.text else w for w in joined
    ]


def _whole(first: str, second: str, counts: collections.Counter[str]) -> str:
    """Returns a broken word, with its hyphen only if the rest of the text suggests one."""
    closed, hyphenated = first[:-1] + second, first + second
    if first[-1] not in "-\u2010":
        return closed
    if counts[_bare(closed)] or counts[_bare(hyphenated)]:
        return closed if counts[_bare(closed)] >= counts[_bare(hyphenated)] else hyphenated
    # The second half has counted itself.
    left, right = _bare(first[:-1]), _bare(second)
    are_words = min(len(left), len(right)) > 2 and counts[left] and counts[right] > 1
    return hyphenated if are_words or (second[0].isupper() and first[-2].islower()) else closed


def _bare(word: str) -> str:
    return (word if word.isalpha() else word[slice(*said_span(word))]).lower()


def _with_marks_attached(words: list[WrittenWord]) -> list[WrittenWord]:
    """Makes each lone mark, such as a French question mark, part of its word."""
    found: list[WrittenWord] = []
    is_open = False
    for word in filter(lambda each: each.text, words):
        is_mark = word.is_note and is_lone_mark(word.text) and word.text.strip("*_")
        last = found[-1] if found and not word.follows_break else None
        if last and (is_open or (is_mark and not opens(word.text, last.text))):
            is_note = word.is_note if is_open else last.is_note
            found[-1] = last._replace(text=text_of([last, word]), is_note=is_note)
            is_open = is_open and bool(is_mark)
        else:
            found.append(word)
            is_open = bool(is_mark)
    return found
