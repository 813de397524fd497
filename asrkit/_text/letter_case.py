"""Upper and lower case, by Unicode's rules for each language."""

import unicodedata
from collections.abc import Callable, Iterable

import regex

from asrkit._text.languages import base_of
from asrkit._text.tags import TAG

# Python's own mappings lack only those that Unicode's SpecialCasing.txt ties to a language. These
# languages pair I with a dotless i, and i with a dotted I.
_TURKIC = ("tr", "az", "crh", "gag")
_DOTLESS_I, _DOTTED_I = "\u0131", "\u0130"
# Python gives the lower case of a dotted I a second dot, as Lithuanian does to an accented i.
_SECOND_DOT = regex.compile(r"(?<=\p{Soft_Dotted}\p{ccc=Attached_Below}?)\u0307+")
_GREEK_ACCENT = regex.compile(r"(?<=\p{Greek})\p{Mn}+")


def with_small_i(text: str, language: str | None) -> str:
    """Lowers the letter I, if the language has its own rule for it."""
    if base_of(language) not in _TURKIC:
        return text
    return unicodedata.normalize("NFC", text).replace("I", _DOTLESS_I)


def lower(text: str, language: str | None = None) -> str:
    text = with_small_i(text, language).lower()
    return text if text.isascii() else unicodedata.normalize("NFC", _SECOND_DOT.sub("", text))


def upper(text: str, language: str | None = None) -> str:
    return (text.replace("i", _DOTTED_I) if base_of(language) in _TURKIC else text).upper()


def as_capitals_show(word: str) -> str:
    """Returns a lower-case word without what capitals hide: a sharp s, or a Greek accent."""
    return _GREEK_ACCENT.sub("", unicodedata.normalize("NFD", word.casefold()))


def looks_turkic(text: str) -> bool:
    """Returns whether a text has a capital I that is likely to stand for a dotless one."""
    return "I" in text and (_DOTLESS_I in text or _DOTTED_I in text)


def case_of(texts: Iterable[str], language: str | None = None) -> Callable[[str], str]:
    """Returns a function that puts a text in the one case that these texts have.

    Tags such as [noise] are left out of both. If the texts have mixed case, it changes nothing.
    """
    letters = " ".join(TAG.sub("", text) for text in texts)
    if not (letters.isupper() or letters.islower()):
        return str
    change = upper if letters.isupper() else lower

    def in_case(text: str) -> str:
        parts = text.split(" ") if TAG.search(text) else [text]
        return " ".join([x if TAG.fullmatch(x) else change(x, language) for x in parts])

    return in_case
