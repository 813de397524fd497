"""The table by which language models and hotwords look past case and punctuation."""

import functools
import unicodedata

import numpy as np
import regex

from asrkit._text.letter_case import as_capitals_show, lower
from asrkit._text.normalization import APOSTROPHE
from asrkit._text.writing_systems import HAN_OR_KANA

# As in ops/search/folding.h. Any other character is a letter that stays as it is.
_CHANGED_LETTER, _GAP, _APOSTROPHE, _SYMBOL, _WORD_OF_ITS_OWN = range(1, 6)
_KINDS = {  # A later line overrules an earlier one.
    _CHANGED_LETTER: (
        r"[[\p{Cased}\p{dt=Wide}\p{dt=Initial}\p{dt=Medial}\p{dt=Final}\p{dt=Isolated}]"
        r"\p{Default_Ignorable_Code_Point}\N{ARABIC TATWEEL}]"
    ),
    _SYMBOL: r"\p{S}",
    _GAP: r"[[\s\p{P}\p{Cc}\u200b]--[\N{TIBETAN MARK INTERSYLLABIC TSHEG}]]",
    _APOSTROPHE: rf"[{APOSTROPHE}\N{{HEBREW PUNCTUATION GERESH}}]",
    _WORD_OF_ITS_OWN: HAN_OR_KANA,
}
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\N{ARABIC TATWEEL}]")
_SAID_MARKS = "%&#@"  # Unicode counts them as punctuation.
_CODE_POINTS = 0x34000  # The planes that have letters.
_DOTLESS_I = "\u0131"


@functools.cache
def folding_table(language: str | None) -> tuple[bytes, dict[int, str]]:
    """Returns each code point's kind, and what each changed letter becomes."""
    codes = np.arange(_CODE_POINTS, dtype="<u4")
    characters = codes.tobytes().decode("utf-32-le", "surrogatepass")
    kinds = np.zeros(_CODE_POINTS, np.uint8)
    for kind, pattern in _KINDS.items():
        for run in regex.finditer(pattern + "+", characters, regex.V1):
            kinds[run.start() : run.end()] = kind
    kinds[list(map(ord, _SAID_MARKS))] = _SYMBOL
    changes = {}
    for code in np.flatnonzero(kinds == _CHANGED_LETTER).tolist():
        if (folded := _folded(chr(code), language)) == chr(code):
            kinds[code] = 0
        else:
            changes[code] = folded
    return kinds.tobytes(), changes


def _folded(letter: str, language: str | None) -> str:
    """Returns a letter in lower case, and without what its capital would not show."""
    if _INVISIBLE.match(letter):
        return ""
    small = as_capitals_show(lower(unicodedata.normalize("NFKC", letter), language))
    if lower("I", language) != _DOTLESS_I:  # The text may be Turkish all the same.
        small = small.replace(_DOTLESS_I, "i")
    return unicodedata.normalize("NFC", "".join(small.split()))
