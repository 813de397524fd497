"""Normalises case, punctuation and spacing, by Unicode's properties and the language's rules.

Stored runs name these rules as revision 2. A change to what they give needs a new revision.
"""

import unicodedata
from collections.abc import Iterable

import regex

from asrkit._text.languages import base_of
from asrkit._text.letter_case import looks_turkic, lower
from asrkit._text.tags import TAG
from asrkit._text.writing_systems import HAN_OR_KANA, RUN_TOGETHER, SPACED_LETTER, UNSPACED, clean


def _pattern(source: str) -> "regex.Pattern[str]":
    return regex.compile(source, regex.V1)


# Letters in another width or shape: full-width forms, Arabic's joined forms, Latin ligatures.
_VARIANT = _pattern(
    r"[\p{dt=Wide}\p{dt=Narrow}\p{dt=Initial}\p{dt=Medial}\p{dt=Final}\p{dt=Isolated}"
    r"[\p{dt=Compat}&&\p{Latin}&&\p{L}]]+"
)
# Joiners are spelling in Persian and in Indic scripts, and so are Mongolian's selectors.
_INVISIBLE = _pattern(
    r"[\p{Default_Ignorable_Code_Point}\N{ARABIC TATWEEL}--\p{Join_Control}--\p{Mongolian}]"
)
# Khmer and its neighbours are often typed with a zero-width space between words.
_HIDDEN_SPACE = _pattern(rf"(?<={RUN_TOGETHER})\u200b+(?={RUN_TOGETHER})")
_IDLE_JOINER = _pattern(
    r"(?<![\p{L}\p{M}\p{Join_Control}])\p{Join_Control}+|\u200c(?![\p{L}\p{M}])"
)

# What people type for an apostrophe. The modifier letters U+02BB and U+02BC are among them.
APOSTROPHE = r"['`\u00b4\u02bb\u02bc\u055a\u2018\u2019\u2032]"
_IN_WORD = rf"[{SPACED_LETTER}\p{{M}}\p{{Nd}}--{APOSTROPHE}]"
_HEBREW = r"\p{Word_Break=Hebrew_Letter}\p{M}*"
_ONE_WAY_TO_WRITE = [
    (_pattern(rf"(?<={_HEBREW})(?:[\"\u201c\u201d]|'')(?={_HEBREW})"), "\u05f4"),  # Gershayim.
    (_pattern(rf"(?<={_HEBREW}){APOSTROPHE}"), "\u05f3"),  # Geresh.
    (_pattern(rf"(?<={_IN_WORD}){APOSTROPHE}(?={_IN_WORD})|(?<=[ogOG])\u02bb|\u2019"), "'"),
    (_pattern(r"(?<=[lL])[\u2022\u2027\u2219\u22c5](?=[lL])"), "\u00b7"),  # Catalan's l·l.
]
# Where a word can end in an apostrophe, one that closes a quotation must not be taken for it.
_QUOTATION = _pattern(r"(?<!\w)['\u2018](?=\w)(.{1,200}?)['\u2019](?!\w)")
_HAS_HEBREW = _pattern(_HEBREW)
_UZBEK_LETTER = _pattern(rf"(?<=[ogOG]){APOSTROPHE}")
_UZBEK_ENDING = _pattern(r"[og][\u02bb\u2018](?!\w)")
_UZBEK_MIDDLE = _pattern(r"[og][\u02bb\u2018]\w")

# Armenian's question, exclamation and stress marks stand on a vowel, and part no words.
_ON_A_VOWEL = _pattern(r"[\p{Po}&&\p{Armenian}&&\p{Word_Break=ALetter}--\u055a]")
# The marks that Unicode's word boundaries (UAX 29) keep in a word. Between letters, a full stop
# or a colon is more often a missing space, except that Finnish and Swedish inflect with a colon.
_KEPT = (
    rf"{TAG.pattern}|[%&#@\N{{TIBETAN MARK INTERSYLLABIC TSHEG}}]|(?<={_HEBREW})\u05f3"
    rf"|(?<={_IN_WORD})['\p{{Word_Break=MidLetter}}--:](?={_IN_WORD})"
    r"|(?<=\d)[.,:/\p{Word_Break=Numeric}\N{ARABIC THOUSANDS SEPARATOR}](?=\d)"
)
_ALSO_KEPT = {None: "", "uz": r"|(?<=[ogOG])'"} | dict.fromkeys(
    ("fi", "sv"), r"|(?<=\w):(?=\p{Ll})"
)
_PUNCTUATION = {
    language: _pattern(rf"(?:{_KEPT}{also})(*SKIP)(*FAIL)|[\p{{P}}`\u00b4]")
    for language, also in _ALSO_KEPT.items()
}
_NEEDLESS_SPACE = _pattern(rf"(?<={HAN_OR_KANA}) (?=[{HAN_OR_KANA}\d])|(?<=\d) (?={HAN_OR_KANA})")
_CHANGE_OF_SCRIPT = _pattern(
    rf"(?<={UNSPACED})(?={SPACED_LETTER})|(?<={SPACED_LETTER}\p{{M}}*)(?={UNSPACED})"
)
_PLAIN = regex.compile(r"[A-Za-z0-9 ]*")


def normalize(
    text: str, language: str | None = None, lowercase: bool = True, strip_punctuation: bool = True
) -> str:
    """Returns text in lower case and without punctuation, for training and scoring.

    Accents, vowel signs, tags and the marks inside words stay. `language` is a BCP 47 tag.
    """
    if _PLAIN.fullmatch(text):
        return clean(lower(text, language) if lowercase else text)
    base = base_of(language)
    if not text.isascii():
        text = _VARIANT.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
        text = clean(_IDLE_JOINER.sub("", _INVISIBLE.sub("", _HIDDEN_SPACE.sub(" ", text))))
    if strip_punctuation and (base == "uz" or _HAS_HEBREW.search(text)):
        text = _QUOTATION.sub(r"\1", text)
    if base == "uz":
        text = _UZBEK_LETTER.sub("'", text)
    if not text.isascii() or "`" in text:
        for pattern, mark in _ONE_WAY_TO_WRITE:
            text = pattern.sub(mark, text)
    if lowercase:
        text = lower(text, language)
    if strip_punctuation:
        text = _PUNCTUATION.get(base, _PUNCTUATION[None]).sub(" ", _ON_A_VOWEL.sub("", text))
    if (text := clean(text)).isascii():
        return text
    return _CHANGE_OF_SCRIPT.sub(" ", _NEEDLESS_SPACE.sub("", text))


def language_hint(texts: Iterable[str], setting: str) -> str | None:
    """Returns advice if these texts seem to need their language's rules.

    `setting` is what comes before the code where a user gives it, such as "--language=".
    """
    joined = " ".join(texts)
    if looks_turkic(joined):
        return (
            "the text looks Turkish or Azerbaijani, where the small form of I is \u0131 and not i. "
            f"If it is, give {setting}tr or {setting}az."
        )
    if not joined.isascii() and _UZBEK_ENDING.search(joined) and _UZBEK_MIDDLE.search(joined):
        return (
            "the text looks Uzbek, where a word can end in o\u02bb or g\u02bb. If it is, give "
            f"{setting}uz."
        )
    return None
