"""Normalisation, case and word boundaries, for text in any script."""

import re
import unicodedata
from collections.abc import Callable, Iterable

_KANA_AND_HAN = (
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
)
_UNSPACED = f"\u0e00-\u109f\u1780-\u17ff{_KANA_AND_HAN}"  # Thai, Lao, Tibetan, Myanmar; Khmer.
_WORD_OF_ITS_OWN = re.compile(f"[{_KANA_AND_HAN}]")
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED}]")
_NEEDLESS_SPACE = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")
_TAG = re.compile(r"\[\w+\]|</?\w+>")
_WIDTH_VARIANTS = re.compile("[\uff01-\uffee]+")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
# Kept whole: a tag like [noise], a mark between digits, an apostrophe or raised dot inside a word.
_KEPT_OR_OTHER = re.compile(
    r"(\[\w+\]|<\w+>|(?<=\d)[.,:/](?=\d)|(?<=\w)['\u00b7](?=\w)|[%&#@\u0f0b])|[^\w\s]|_"
)


def clean(text: str) -> str:
    """Returns text in the form in which every transcript is held: NFC, with single spaces."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def normalize(text: str, lowercase: bool = True, strip_punctuation: bool = True) -> str:
    """Returns text in lower case and without punctuation, for training and scoring.

    It goes by Unicode's categories, so vowel signs, accents and joiners stay.
    """
    if not text.isascii():
        text = _WIDTH_VARIANTS.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
        text = _INVISIBLE.sub("", text).replace("\u2019", "'")
    if lowercase:
        text = text.replace("\u0130", "i").lower()  # Python would give the i a second dot.
    if strip_punctuation:
        text = _KEPT_OR_OTHER.sub(_without_punctuation, text)
    return _NEEDLESS_SPACE.sub("", clean(text))


def _without_punctuation(match: re.Match[str]) -> str:
    return " " if not match[1] and unicodedata.category(match[0])[0] == "P" else match[0]


def is_unspaced(texts: Iterable[str]) -> bool:
    """Returns whether most of the text is in a script with no spaces between its words."""
    joined = "".join(texts).replace(" ", "")
    return 2 * len(_UNSPACED_LETTER.findall(joined)) > len(joined)


def part_words(text: str) -> str:
    """Puts spaces around each character of Chinese and Japanese, which then counts as a word."""
    return text if text.isascii() else _WORD_OF_ITS_OWN.sub(r" \g<0> ", text)


def join_words(words: Iterable[str]) -> str:
    """Joins words with spaces, but with none between two letters of an unspaced script."""
    return _NEEDLESS_SPACE.sub("", " ".join(words))


def case_of(texts: Iterable[str]) -> Callable[[str], str]:
    """Returns a function that puts a text in the one case that these texts have.

    Tags such as [noise] are left out of both. If the texts have mixed case, it changes nothing.
    """
    letters = _TAG.sub("", " ".join(texts))
    if not (letters.isupper() or letters.islower()):
        return str
    change = str.upper if letters.isupper() else str.lower
    return lambda text: " ".join(w if _TAG.fullmatch(w) else change(w) for w in text.split(" "))
