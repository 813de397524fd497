"""How far apart two ways of writing some words are, once style and number formats are set aside."""

import contextlib
import functools
import itertools
import unicodedata
from collections.abc import Sequence

import regex

from asrkit._base.errors import UserError
from asrkit._text.dictionary_words import divided
from asrkit._text.english import whisper_normalize
from asrkit._text.languages import base_of
from asrkit._text.normalization import normalize
from asrkit._text.punctuation import ends_sentence
from asrkit._text.readings import readings
from asrkit._text.tags import without_tags
from asrkit._text.writing_systems import HAN_OR_KANA, part_words
from asrkit.ops._edit_distance import edit_distance

_CACHED_WORDS = 100_000
_MOST_WORDS = 12  # In a difference whose other spellings are tried.
_MOST_SYMBOLS = 3

# Accents, the optional vowels of Arabic and Hebrew, joiners and apostrophes.
_OPTIONAL = regex.compile(r"[\p{Inherited}[\p{Hebrew}&&\p{Mn}]']", regex.V1)
_SAME_LETTERS = str.maketrans("\u0131\u064a\u0643", "i\u06cc\u06a9")  # Dotless i, yeh and kaf.
_SYLLABLE = regex.compile(HAN_OR_KANA, regex.V1)
_DIGIT = regex.compile(r"\d")
_SYMBOL = regex.compile(r"[\p{S}%&#@]")
_BRACKET = regex.compile(r"[()\[\]<>]")
_CONSONANTS = regex.compile("[b-df-hj-np-tv-xz]{2,4}")
_ROMAN = regex.compile(r"\W*((?=[CLXVI])C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3}))\W*")
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}


@functools.lru_cache(_CACHED_WORDS)
def keys_of(word: str, language: str | None) -> tuple[str, ...]:
    """Returns the plain words by which a written one is compared: 25 is ("twenty", "five")."""
    word = without_tags(word)
    spelled = readings(word, language) if _DIGIT.search(word) else ()
    return _plain(spelled[0] if spelled else word, language)


def letters_of(words: Sequence[str], language: str | None) -> str:
    """Returns the keys of some words, with nothing between them."""
    return "".join(key for word in words for key in keys_of(word, language))


def letter_distance(
    ref: Sequence[str], hyp: Sequence[str], language: str | None, following: str = ""
) -> int:
    """Returns the edit distance in letters, with each number read in the way that fits best.

    It is 0 for two spellings of the same speech, such as "St." and "saint". `following` is the next
    word, which shows whether a full stop ends a sentence.
    """
    sides = [[letters_of([word], language) for word in side] for side in (ref, hyp)]
    best = edit_distance(*map("".join, sides))
    if not best or max(len(ref), len(hyp)) > _MOST_WORDS:
        return best
    if are_same_in_english(ref, hyp, language):
        return 0
    for words, own, other in zip((ref, hyp), sides, sides[::-1], strict=True):
        theirs = "".join(other)
        if len(words) == 1 and _abbreviates(words[0], own[0], theirs, following):
            return 0
        for at, word in enumerate(words):
            for way in _other_ways(word, language):
                tried = "".join([*own[:at], way, *own[at + 1 :]])
                if (distance := _distance_with_symbols(tried, theirs)) < best:
                    best, own[at] = distance, way
    return best


def are_same_in_english(ref: Sequence[str], hyp: Sequence[str], language: str | None) -> bool:
    """Returns whether Whisper's normaliser equates two texts, as "$2" and "two dollars"."""
    if base_of(language) in (None, "en"):
        with contextlib.suppress(UserError):
            texts = (_BRACKET.sub(" ", without_tags(" ".join(side))) for side in (ref, hyp))
            return len({whisper_normalize(each).replace(" ", "") for each in texts}) == 1
    return False


def _plain(text: str, language: str | None) -> tuple[str, ...]:
    """Returns a text's words without style. A Han character or a kana counts as three letters."""
    text = normalize(text, language).casefold()
    if not text.isascii():
        text = part_words(divided(text)).translate(_SAME_LETTERS)
        text = _SYLLABLE.sub(r"\g<0>" * 3, unicodedata.normalize("NFD", text))
    return tuple(_OPTIONAL.sub("", text).split())


@functools.lru_cache(_CACHED_WORDS)
def _other_ways(word: str, language: str | None) -> list[str]:
    """Returns the letters of each way to say a word that has a number or a symbol."""
    if roman := _ROMAN.fullmatch(word):
        values = [_ROMAN_VALUES[each] for each in roman[1]]
        number = sum(-a if a < b else a for a, b in itertools.pairwise([*values, 0]))
        ways = [*readings(str(number), language), *readings(f"{number}th", language)]
        ways += [f"the {ways[-1]}"]  # As in Henry VIII.
    elif _DIGIT.search(word):
        ways = readings(word, language)
    else:
        ways = [word] * bool(_SYMBOL.search(word))
    return ["".join(_plain(each, language)) for each in ways]


def _distance_with_symbols(own: str, theirs: str) -> int:
    """Returns the edit distance, or 0 if they agree once each symbol of `own` stands for a word."""
    pieces = _SYMBOL.split(own)
    may_fit = 1 < len(pieces) <= _MOST_SYMBOLS + 1
    if may_fit and regex.fullmatch(".{1,12}".join(map(regex.escape, pieces)), theirs):
        return 0
    return edit_distance(own, theirs)


def _abbreviates(word: str, letters: str, full: str, following: str) -> bool:
    """Returns whether a word is written as an abbreviation, and could be one of `full`."""
    has_stop = word.rstrip(",;:)").endswith(".") and not ends_sentence(word, following)
    if not (letters and (has_stop or _CONSONANTS.fullmatch(letters))):
        return False
    rest = iter(full)
    is_longer = len(letters) + 2 <= len(full) <= 6 * len(letters)
    return is_longer and full[0] == letters[0] and all(each in rest for each in letters)
