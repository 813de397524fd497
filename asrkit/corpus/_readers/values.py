"""Times and channel numbers, as manifests spell them."""

import math
import re
import unicodedata
from collections.abc import Iterable

_WITH_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


class BadRow(Exception):
    """Costs one row, which is listed with this reason."""


def seconds(value: object, name: str, decimal_comma: bool = False) -> float:
    """Unless the file is known to use decimal commas, 1,234 could be either number."""
    text = unicodedata.normalize("NFKC", str(value)).strip()
    if not decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise BadRow(f"its {name}, {text}, is ambiguous: write it with a decimal point or none")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not abs(number) < 1e12:
        raise BadRow(f"its {name}, {text[:40]!r}, is not a number")
    return number


def channel(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text := str(value).strip()):
        raise BadRow(f"its channel, {text[:40]!r}, is not a number from 0 up")
    return int(text)


def extra_cells(
    cells: Iterable[tuple[str, object]], decimal_comma: bool = False
) -> list[tuple[str, str]]:
    """Returns the cells of extra columns as strings. Lists and objects are left out."""
    found = []
    for name, value in cells:
        if isinstance(value, str):  # JSON's numbers are strings too.
            is_decimal = decimal_comma and _WITH_DECIMAL_COMMA.fullmatch(value)
            found.append((name, value.replace(",", ".") if is_decimal else value))
        elif value is None or isinstance(value, bool):
            found.append((name, "" if value is None else str(value).lower()))
    return found


def string(value: object, name: str) -> str:
    """JSON can spell characters that no text or path may hold."""
    if not isinstance(value, str):
        raise BadRow(f"its {name} is not a string, but {str(value)[:40]}")
    if ("\0" in value or not value.isascii()) and re.search("[\0\ud800-\udfff]", value):
        raise BadRow(f"its {name} has a character that is not valid Unicode")
    return value
