"""The first revision of the normalisation, for the models that were trained with it.

Their labels and scores depend on every detail of it, so it must never change.
"""

import re
import unicodedata

from asrkit._text.writing_systems import clean

_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Myanmar; Khmer.
    "\u3005-\u3007\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # Kana.
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han.
)
_NEEDLESS_SPACE = re.compile(f"(?<=[{_UNSPACED}]) (?=[{_UNSPACED}])")
_WIDTH_VARIANTS = re.compile("[\uff01-\uffee]+")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
# Kept whole: a tag like [noise], a mark between digits, an apostrophe or raised dot inside a word.
_KEPT_OR_OTHER = re.compile(
    r"(\[\w+\]|<\w+>|(?<=\d)[.,:/](?=\d)|(?<=\w)['\u00b7](?=\w)|[%&#@\u0f0b])|[^\w\s]|_"
)


def normalize(text: str, lowercase: bool = True, strip_punctuation: bool = True) -> str:
    """Returns text in lower case and without punctuation, for training and scoring.

    It goes by Unicode's categories, so vowel signs, accents and joiners stay.
    """
    if not text.isascii():
        text = _WIDTH_VARIANTS.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
        text = _INVISIBLE.sub("", text).replace("\u2019", "'")
    if lowercase:
        text = text.replace("\u0130", "i").lower()  # Python would give the i a second dot.
    if strip_punctuation and not text.replace(" ", "").isalnum():
        text = _KEPT_OR_OTHER.sub(_without_punctuation, text)
    return clean(text) if text.isascii() else _NEEDLESS_SPACE.sub("", clean(text))


def _without_punctuation(match: re.Match[str]) -> str:
    return " " if not match[1] and unicodedata.category(match[0])[0] == "P" else match[0]
