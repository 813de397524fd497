"""The script in which a language is written, and the texts that keep to it."""

import babel.core
import regex

# The codes of ISO 15924 that stand for several of Unicode's scripts, or for a form of one.
_UNICODE_SCRIPTS = {
    "Hans": ("Hani",),
    "Hant": ("Hani",),
    "Jpan": ("Hani", "Hira", "Kana"),
    "Kore": ("Hang", "Hani"),
}


def foreign_letters(language: str) -> "regex.Pattern[str] | None":
    """Returns a pattern for any letter outside a language's script, or None if that is unknown.

    The script is the tag's own, as in sr-Latn, or else the likeliest by the Unicode CLDR.
    """
    base, *rest = language.split("-")
    likely = babel.core.get_global("likely_subtags")
    usual = likely.get("_".join([base, *rest[:1]])) or likely.get(base, "")
    script = next((x for x in [*rest, *usual.split("_")] if len(x) == 4 and x.isalpha()), "")
    scripts = (*_UNICODE_SCRIPTS.get(script, (script,)), "Common", "Inherited")
    own = "".join(rf"\p{{scx={each}}}" for each in scripts)
    try:
        return regex.compile(rf"[[\p{{L}}\p{{M}}]--[{own}]]", regex.V1)
    except regex.error:
        return None
