"""The punctuation around words, and where it ends a sentence or a clause, in any script."""

import functools
from collections.abc import Sequence

import regex
from icu4py.breakers import SentenceBreaker

from asrkit._text.writing_systems import untagged_word_spans

# Not the marks that are said, nor those that text without punctuation has in its words and tags.
_MARK = r"[\p{P}--['%&#@\[\]{}\-\N{TIBETAN MARK INTERSYLLABIC TSHEG}\N{HEBREW PUNCTUATION GERESH}]]"
_CLOSERS = r"[\s\p{Pe}\p{Pi}\p{Pf}\p{Quotation_Mark}]*"

_SAID = regex.compile(f"[^{_MARK}](?:.*[^{_MARK}])?", regex.V1 | regex.DOTALL)
_LONE = regex.compile(rf"[{_MARK}\-]+", regex.V1)
_OPENING = regex.compile(r"[\p{Ps}\p{Pi}\u00a1\u00bf]+")
_DASH = regex.compile(r"\p{Pd}+")
# Greek's question mark is a semicolon.
_SENTENCE_END = regex.compile(
    rf"(?:[\p{{Sentence_Terminal}}\u2026]|(?<=\p{{Greek}})[;\u037e]){_CLOSERS}$"
)
_CLAUSE_END = regex.compile(rf"[\p{{Terminal_Punctuation}}\u2026\u2013\u2014]{_CLOSERS}$| -$")
_GOES_ON = regex.compile(r"\P{Alnum}*\p{Ll}")
# An initial, letters with dots such as U.S., or an ordinal such as German's 3.
_SHORTENED = regex.compile(r"(?!I\.$)(?:(?:\p{Cased}\.-?)+|\d\d?\.)")
_TITLE = regex.compile(r"\p{Lu}\p{Ll}{1,5}\.")
_LANGUAGES_WITH_ABBREVIATIONS = ("en", "de", "es", "fr", "it", "pt", "ru")  # In the Unicode CLDR.


def said_span(word: str) -> tuple[int, int]:
    """Returns where a word starts and ends without the punctuation around it, if it has more."""
    said = _SAID.search(word)
    return said.span() if said else (0, len(word))


def most_different(texts: Sequence[str], count: int) -> list[str]:
    """Returns the first `count` texts in their order, but for those with another's words.

    Those differ only in case and punctuation, and are taken only if there are too few others.
    """
    firsts: dict[tuple[str, ...], int] = {}
    # To a model of one case, a hyphen is spelling and not style.
    has_style = any(text not in (text.lower(), text.upper()) for text in texts)
    for rank, text in enumerate(text.replace("-", " ") if has_style else text for text in texts):
        words = (text[start:end] for start, end in untagged_word_spans(text))
        said = (
            word[slice(*said_span(word))].casefold() for word in words if not is_lone_mark(word)
        )
        firsts.setdefault(tuple(said), rank)
    new = set(firsts.values())
    chosen = sorted(range(len(texts)), key=lambda rank: rank not in new)[:count]
    return [texts[rank] for rank in sorted(chosen)]


def is_lone_mark(word: str) -> bool:
    """Returns whether a word is only punctuation, as French writes a question mark."""
    return bool(_LONE.fullmatch(word))


def opens(mark: str, previous: str) -> bool:
    """Returns whether a lone mark goes with the next word, as an opening quote or dash does."""
    return bool(
        _OPENING.fullmatch(mark) or (_DASH.fullmatch(mark) and _SENTENCE_END.search(previous))
    )


def ends_sentence(word: str, following: str) -> bool:
    """Returns whether a sentence ends between two words."""
    if not _SENTENCE_END.search(word) or _GOES_ON.match(following):
        return False
    return not _is_abbreviation(word)


def ends_clause(word: str) -> bool:
    """Returns whether a word has a comma, a dash or a stronger mark after it."""
    return bool(_CLAUSE_END.search(word)) and not _is_abbreviation(word)


def _is_abbreviation(word: str) -> bool:
    word = word[said_span(word)[0] :]
    return bool(_SHORTENED.fullmatch(word) or (_TITLE.fullmatch(word) and _is_listed(word)))


@functools.lru_cache(10_000)
def _is_listed(title: str) -> bool:
    """Returns whether ICU knows a title such as "Dr." in any language."""
    locales = (f"{each}@ss=standard" for each in _LANGUAGES_WITH_ABBREVIATIONS)
    return any(len(list(SentenceBreaker(f"{title} Name", each))) == 1 for each in locales)
