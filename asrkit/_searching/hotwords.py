"""Reads hotwords, from a file or a request: the words and phrases that a search favours."""

import copy
import dataclasses
import logging
import re
from collections.abc import Sequence

import regex

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import as_path
from asrkit._searching.fusion_spelling import Speller
from asrkit._text.dictionary_words import divided
from asrkit._text.transcripts import Transcript
from asrkit._text.writing_systems import (
    SPACED_LETTER,
    clean,
    is_run_together,
    without_optional_spaces,
)

_log = logging.getLogger(__name__)

MOST_BONUS = 100

_LOOKS_LIKE_CELLS = re.compile(r"\D[,;|]\s*[\w\"]|\D:\s*[\d.]+$")
_WORD = regex.compile(rf"[{SPACED_LETTER}\p{{M}}\d]+", regex.V1)
# Nobody types these but on purpose, unlike the capitals of "Will" or "US".
_INNER_CAPITAL = regex.compile(r"\p{Ll}\p{Lu}|\p{Lu}{2}\p{Ll}{2}")
_HALF_SPACE = "\u200c"  # Persian's, for which models often write a whole one.


@dataclasses.dataclass
class Hotwords:
    """A file's hotwords, as a Speller spells them."""

    bonuses: dict[bytes, float] = dataclasses.field(default_factory=dict)  # For a whole phrase.
    words: list[bytes] = dataclasses.field(default_factory=list)  # For a language model.
    texts: dict[bytes, str] = dataclasses.field(default_factory=dict)  # As the model writes each.
    capitals: dict[str, str] = dataclasses.field(default_factory=dict)  # "iphone": "iPhone"

    def respelled(self, transcript: Transcript) -> Transcript:
        """Returns a transcript with each word of `capitals` as the file has it."""
        if not self.capitals:
            return transcript

        def respell(text: str) -> str:
            return _WORD.sub(lambda word: self.capitals.get(word[0].casefold(), word[0]), text)

        return dataclasses.replace(
            transcript,
            text=respell(transcript.text),
            words=tuple(dataclasses.replace(x, word=respell(x.word)) for x in transcript.words),
            alternatives=tuple(map(self.respelled, transcript.alternatives)),
        )


def read_hotwords(name: str, default_bonus: float, speller: Speller) -> Hotwords:
    """Returns the hotwords in a file, and warns of those that the model cannot write."""
    lines = list(text_files.read_lines(path := as_path(name)))
    if not lines:
        raise UserError(f"{path} has no hotwords. Write a word or phrase on each line.")
    parsed = [_parse_hotword(where, line, default_bonus) for where, line in lines]
    for (where, _), (phrase, _) in zip(lines, parsed, strict=True):
        if _LOOKS_LIKE_CELLS.search(phrase):
            _log.warning(
                "%s: %r is taken as one phrase. Give each hotword a line, and put a tab or ' :' "
                "before a bonus.",
                *(where, phrase[:80]),
            )
            break
    found = Hotwords()
    lost = [
        f"{parsed[at][0][:80]!r} (line {lines[at][0].rpartition(':')[2]})"
        for at in _add(found, parsed, speller)
    ]
    if lost:
        _log.warning(
            "%s: the model's tokens cannot spell %s of its %s hotwords, which are unused: %s",
            *(path, f"{len(lost):,}", f"{len(lines):,}"),
            ", ".join(lost[:3]) + ", ..." * (len(lost) > 3),
        )
    return found


def with_phrases(
    own: Hotwords, lines: Sequence[str], default_bonus: float, speller: Speller
) -> Hotwords:
    """Returns more hotwords than `own`. One that the model cannot write is a UserError."""
    parsed = [_parse_hotword("hotwords", line, default_bonus) for line in lines]
    if lost := _add(found := copy.deepcopy(own), parsed, speller):
        some = ", ".join(repr(parsed[at][0][:80]) for at in lost[:3])
        raise UserError(f"the model's tokens cannot spell {len(lost)} of the hotwords: {some}")
    return found


def _add(found: Hotwords, parsed: Sequence[tuple[str, float]], speller: Speller) -> list[int]:
    """Adds phrases with their bonuses, and returns the places of those that cannot be spelled."""
    vocabulary, lost = speller.vocabulary, []
    written = [speller.as_written(phrase) for phrase, _ in parsed]
    encoded = list(map(vocabulary.encode, written))
    for at, ((phrase, bonus), text, ids) in enumerate(zip(parsed, written, encoded, strict=True)):
        if not ids or vocabulary.special_ids.unknown in ids or not speller.phrase(text):
            lost.append(at)
            continue
        for each in _spacings(text, speller) if bonus else ():
            found.bonuses[speller.phrase(each)] = bonus * len(ids)
            found.texts[speller.phrase(each)] = each
            found.words += speller.phrase_words(each)
        if speller.has_both_cases:
            own = filter(_INNER_CAPITAL.search, _WORD.findall(clean(phrase)))
            found.capitals |= {word.casefold(): word for word in own}
    return lost


def _spacings(text: str, speller: Speller) -> set[str]:
    """Returns the ways to space a hotword. In Thai and its neighbours, models differ in that."""
    if is_run_together(text):
        return {text, joined := without_optional_spaces(text), divided(joined)}
    return {text, text.replace(_HALF_SPACE, " ")} if speller.folding else {text}


def _parse_hotword(where: str, line: str, default: float) -> tuple[str, float]:
    """Returns the phrase on a line of a hotword file, and its bonus for each token."""
    phrase, *rest = re.split(r"\s*\t\s*:?|(?:^|\s+):", line)
    if not phrase or len(phrase) > 1000:
        raise UserError(f"{where}: a line needs a word or phrase of 1 to 1,000 characters")
    try:
        (bonus,) = map(float, rest) if rest else (default,)
        if 0 <= bonus <= MOST_BONUS:
            return phrase, bonus
    except ValueError:
        pass
    raise UserError(
        f"{where}: after a tab or ' :' comes one bonus from 0 to {MOST_BONUS}, as in "
        f"'new york :3', but the line is {line[:80]!r}"
    )
