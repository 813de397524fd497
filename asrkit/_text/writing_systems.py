"""Where words begin and end, in any script. The classes of characters are Unicode's."""

import unicodedata
from collections.abc import Iterable

import regex

from asrkit._text.tags import TAG

# Sets for patterns with the flag V1. A Han character or a kana counts as a word.
HAN_OR_KANA = r"[[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}]&&[\p{L}\p{Nl}]]"
# Thai, Lao, Khmer, Myanmar and their like, where the writer's spaces part words or phrases.
RUN_TOGETHER = r"[\p{Line_Break=Complex_Context}\p{Tibetan}]"
SPACED_LETTER = rf"[\p{{L}}--{HAN_OR_KANA}--{RUN_TOGETHER}]"

UNSPACED = f"[{HAN_OR_KANA}{RUN_TOGETHER}]"
_WIDE = rf"[{HAN_OR_KANA}[\p{{P}}&&[\p{{ea=Wide}}\p{{ea=Fullwidth}}]]]"
_WORD_OF_ITS_OWN = regex.compile(HAN_OR_KANA, regex.V1)
_UNSPACED_LETTER = regex.compile(UNSPACED, regex.V1)
_ALL_RUN_TOGETHER = regex.compile(f"[{RUN_TOGETHER} ]+", regex.V1)
_SPACED_WORD = regex.compile(rf"{SPACED_LETTER}[{SPACED_LETTER}\p{{M}}']*", regex.V1)
_SPACE_IN_UNSPACED = regex.compile(f"(?<={UNSPACED}) (?={UNSPACED})", regex.V1)
_SPACE_IN_WIDE = regex.compile(f"(?<={_WIDE}) (?={_WIDE})", regex.V1)
_OPENING = r"[\p{Ps}\p{Pi}]"
_WRITTEN_WORD = regex.compile(
    rf"(?P<tag>{TAG.pattern})(?:(?!(?&tag))[\p{{P}}--{_OPENING}])*"
    rf"|(?:(?!(?&tag))\p{{P}}){{0,8}}{HAN_OR_KANA}(?:(?!(?&tag))[\p{{M}}\p{{P}}--{_OPENING}])*"
    rf"|(?:(?!(?&tag)|{_OPENING}{{0,8}}{HAN_OR_KANA})\S)+",
    regex.V1,
)
_UNTAGGED_WORD = regex.compile(
    rf"\p{{P}}{{0,8}}{HAN_OR_KANA}[\p{{M}}\p{{P}}--{_OPENING}]*"
    rf"|(?:(?!{_OPENING}{{0,8}}{HAN_OR_KANA})\S)+",
    regex.V1,
)
_LEAST_MIXED_SHARE = 0.05


def clean(text: str) -> str:
    """Returns text in the form in which every transcript is held: NFC, with single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_unspaced(texts: Iterable[str]) -> bool:
    """Returns whether most of the text is in a script with no spaces between its words."""
    joined = "".join(texts).replace(" ", "")
    return not joined.isascii() and 2 * _UNSPACED_LETTER.subn("", joined)[1] > len(joined)


def is_code_switched(texts: Iterable[str]) -> bool:
    """Returns whether the text mixes Chinese or Japanese with a script that has spaces.

    Each must have at least a twentieth of the words.
    """
    if (joined := " ".join(texts)).isascii():
        return False
    counts = [pattern.subn("", joined)[1] for pattern in (_WORD_OF_ITS_OWN, _SPACED_WORD)]
    return min(counts) >= max(_LEAST_MIXED_SHARE * sum(counts), 1)


def is_run_together(text: str) -> bool:
    """Returns whether all of a text is in a script such as Thai, whose words may touch."""
    return bool(_ALL_RUN_TOGETHER.fullmatch(text))


def has_han_or_kana(text: str) -> bool:
    return bool(_WORD_OF_ITS_OWN.search(text))


def part_words(text: str) -> str:
    """Puts spaces around each character of Chinese and Japanese, which then counts as a word."""
    return text if text.isascii() else _WORD_OF_ITS_OWN.sub(r" \g<0> ", text)


def word_spans(text: str) -> list[tuple[int, int]]:
    """Returns where each word of a text starts and ends, with the punctuation that touches it.

    The words are those of `part_words`, and a tag is one. Only spaces lie between them.
    """
    return [each.span() for each in _WRITTEN_WORD.finditer(text)]


def untagged_word_spans(text: str) -> list[tuple[int, int]]:
    """Returns `word_spans` as if there were no tags, so that no word has a space."""
    return [each.span() for each in _UNTAGGED_WORD.finditer(text)]


def join_words(words: Iterable[str]) -> str:
    """Joins words with spaces, but with none within Chinese or Japanese."""
    return _SPACE_IN_WIDE.sub("", " ".join(words))


def without_optional_spaces(text: str) -> str:
    """Removes the spaces between letters of the scripts that need none, such as Thai."""
    return text if text.isascii() else _SPACE_IN_UNSPACED.sub("", text)
