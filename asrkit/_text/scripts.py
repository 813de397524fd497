"""The script in which a language is written, and the texts that keep to it."""

from collections.abc import Sequence

import babel.core
import regex

from asrkit._base.errors import UserError
from asrkit._text.languages import knows_language

# The codes of ISO 15924 that stand for several of Unicode's scripts, or for a form of one.
_UNICODE_SCRIPTS = {
    "Hans": ("Hani",),
    "Hant": ("Hani",),
    "Jpan": ("Hani", "Hira", "Kana"),
    "Kore": ("Hang", "Hani"),
}
_LETTER = regex.compile(r"[\p{L}--\p{Common}]", regex.V1)


def foreign_tokens(tokens: Sequence[str], language: str | None, known: Sequence[str]) -> list[int]:
    """Returns the ids of the tokens with a letter outside a language's script.

    A model that was fine-tuned beyond its `known` languages writes it as it has learned to.
    """
    if not language or not knows_language(language, known):
        return []
    if not (foreign := _foreign_letters(language)):
        return []
    ids = [id for id, token in enumerate(tokens) if foreign.search(token)]
    if ids and not _LETTER.search(foreign.sub("", "".join(tokens))):
        raise UserError(f"this model cannot write {language}: it has no letters of that script")
    return ids


def _foreign_letters(language: str) -> "regex.Pattern[str] | None":
    """Returns a pattern for any letter outside a language's script, or None if that is unknown.

    The script is the tag's own, as in sr-Latn, or else the likeliest by the Unicode CLDR.
    """
    base, *rest = language.split("-")
    likely = babel.core.get_global("likely_subtags")
    usual = likely.get("_".join([base, *rest[:1]])) or likely.get(base, "")
    script = next((x for x in [*rest, *usual.split("_")] if len(x) == 4 and x.isalpha()), "")
    if not script:
        return None
    scripts = (*_UNICODE_SCRIPTS.get(script, (script,)), "Common", "Inherited")
    own = "".join(rf"\p{{scx={each}}}" for each in scripts)
    try:
        return regex.compile(rf"[[\p{{L}}\p{{M}}]--[{own}]]", regex.V1)
    except regex.error:
        return None
