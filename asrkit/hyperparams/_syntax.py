"""Splits `key : value` text into entries. What a value means is up to the key's type."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from asrkit._base.errors import UserError

_GAP = re.compile(r"(?:[\s;]+|#[^\n]*)*")
_KEY = re.compile(r"([\w.\[\]-]+)[ \t]*[:=][ \t]*")
_BARE_VALUE = re.compile(r"(?:(?![ \t]#)[^;\n])*")
_TOKEN = re.compile(r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|#[^\n]*|.""", re.DOTALL)


class Entry(NamedTuple):
    key: str
    value: str
    line: int


def entries(text: str) -> Iterator[Entry]:
    """Yields the entries, which end at a newline or `;` outside quotes and brackets.

    `#` starts a comment.
    """
    position = 0
    while (position := _end_of(_GAP, text, position)) < len(text):
        line = text.count("\n", 0, position) + 1
        if not (key := _KEY.match(text, position)):
            raise MalformedEntry(text[position : _end_of(_BARE_VALUE, text, position)], line)
        if text.startswith(tuple("'\"[({"), key.end()):
            position = _end_of_literal(text, key.end())
        else:
            position = _end_of(_BARE_VALUE, text, key.end())
        yield Entry(key[1], text[key.end() : position].strip(), line)


class MalformedEntry(UserError):
    def __init__(self, text: str, line: int) -> None:
        super().__init__(f"expected `key : value`, but found {text.strip()[:80]!r}")
        self.line = line


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _end_of_literal(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if depth <= 0 and token[0][0] in ";\n#":
            return token.start()
        depth += (token[0] in ("[", "(", "{")) - (token[0] in ("]", ")", "}"))
    return len(text)
