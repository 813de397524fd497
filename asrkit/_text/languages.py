"""Languages by their codes and names, from the Unicode CLDR by way of Babel."""

import difflib
import functools
import re
from collections.abc import Sequence

import babel
import babel.core
import babel.localedata

from asrkit._base.errors import UserError

ANY_LANGUAGE = "mul"
"""ISO 639's code for several languages. It stands for those of a model that does not list them."""

_CODE = re.compile(r"([a-z]{2,3})((?:[-_][a-z0-9]{1,8})*)(?:[.@].*)?")
# A language that a model may know under another's code, as it does under its macrolanguage's.
_COVERED_BY = {"nb": "no", "nn": "no", "no": "nb", "yue": "zh", "ckb": "ku"}
_OTHER_NAMES = {"mandarin": "zh", "farsi": "fa", "bengali": "bn", "slovene": "sl", "myanmar": "my"}


@functools.lru_cache(1024)
def parse_language(given: str) -> str:
    """Returns the BCP 47 tag for a code or a name: "tr" for TR, tur, Turkish or Türkçe.

    A script or region stays, as in "zh-Hant" or "pt-BR".
    """
    typed = given.strip().lower()
    if code := _CODE.fullmatch(typed):
        alias = babel.core.get_global("language_aliases").get(code[1], code[1])
        language, *rest = re.split("[-_]", alias + code[2])
        if language in babel.core.get_global("likely_subtags") or language in _english_names():
            return "-".join([language, *(x.title() if len(x) == 4 else x.upper() for x in rest)])
    codes = {name.lower(): code for code, name in _english_names().items()}
    if found := codes.get(typed) or _OTHER_NAMES.get(typed) or _codes_by_own_name().get(typed):
        return found.replace("_", "-")
    close = difflib.get_close_matches(typed, codes, n=1)
    guess = f" Did you mean {codes[close[0]]} ({close[0].title()})?" if close else ""
    raise UserError(f"{given!r} is not a language. Give a code such as en, tr or pt-BR.{guess}")


def choose_language(given: str, codes: Sequence[str]) -> str:
    """Returns the one of a model's own codes that stands for a language: "jw" for jv-ID.

    Raises a UserError that lists them if there is none.
    """
    if code := _own_code(language := parse_language(given).partition("-")[0], codes):
        return code
    by_language = sorted(set(map(standard_code, codes)))
    choices = ", ".join(f"{code} ({english_name(code)})" for code in by_language)
    raise UserError(
        f"this model does not know {english_name(language)} ({language}). It knows "
        f"{'only ' * (len(by_language) == 1)}{choices}."
    )


def require_language(language: str, own: str | None, known: Sequence[str]) -> None:
    """Raises a UserError unless a model that was trained on `own` can take this tag.

    A multilingual model that was tuned on one language takes its others too, or `mul` for any.
    """
    if own and base_of(own) != base_of(language) and not is_multilingual(known):
        raise UserError(f"this model was trained with input.language:{own}, and not {language}")
    if known and base_of(language) not in (base_of(own), ANY_LANGUAGE if own else None):
        choose_language(language, known)


def knows_language(given: str, codes: Sequence[str]) -> bool:
    """Returns whether one of a model's own codes stands for a language."""
    return bool(_own_code(parse_language(given).partition("-")[0], codes))


def _own_code(language: str, codes: Sequence[str]) -> str | None:
    language, by_language = standard_code(language), {standard_code(x): x for x in codes}
    found = by_language.get(language) or by_language.get(_COVERED_BY.get(language, ""))
    return found or (language if ANY_LANGUAGE in codes else None)


def is_multilingual(codes: Sequence[str]) -> bool:
    return len(codes) > 1 or ANY_LANGUAGE in codes


def standard_code(code: str) -> str:
    """Returns today's code for the language that a model calls by this one: "jv" for jw."""
    language = re.split("[-_]", code.lower())[0]
    return str(babel.core.get_global("language_aliases").get(language, language)).partition("_")[0]


def english_name(code: str) -> str:
    return _english_names().get(code, code)


def base_of(language: str | None) -> str | None:
    """Returns a tag's language alone: "pt" for "pt-BR"."""
    return language and language.partition("-")[0]


@functools.cache
def _english_names() -> dict[str, str]:
    return dict(babel.Locale("en").languages)


def _codes_by_own_name() -> dict[str, str]:
    codes = (each for each in babel.localedata.locale_identifiers() if len(each) == 2)
    return {str(babel.Locale(code).language_name).lower(): code for code in codes}
