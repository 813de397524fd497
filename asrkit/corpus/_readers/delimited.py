"""Rows of a CSV or TSV file, under a header that may have a title above it."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit.corpus._audio import is_audio_name
from asrkit.corpus._readers import columns
from asrkit.corpus._readers.columns import Row
from asrkit.corpus._readers.values import BadRow

_LINES_ABOVE_HEADER = 100
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_MOST_LINES_IN_A_CELL = 10
_LONGEST_CELL = 1 << 20

csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    quoted: bool


def find_header(text: str) -> Header | None:
    """The line, and its delimiter, that give the most known columns, one of them the audio."""
    best, most = None, 0
    lines = text.split("\n")
    for number, line in enumerate(lines[:_LINES_ABOVE_HEADER], 1):
        for delimiter in "\t,;|":
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            plain = [columns.plain(name) for name in names]
            known = len(columns.KNOWN.intersection(plain))
            alone = "file_name" in plain or (number == 1 and len(names) == 1)
            if not columns.AUDIO.intersection(plain) or known <= most:
                continue
            if known > 1 or alone or _heads_audio_files(plain, lines[number:], delimiter):
                best, most = Header(number, delimiter, names, line.startswith('"')), known
        if most > 1:
            break
    return best


def _heads_audio_files(names: list[str], lines_below: list[str], delimiter: str) -> bool:
    """Returns whether audio files are listed under an audio column, as in `path,language`."""
    for line in filter(str.strip, lines_below[:_LINES_ABOVE_HEADER]):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if len(cells) == len(names) and any(
            name in columns.AUDIO and is_audio_name(cell.strip())
            for name, cell in zip(names, cells, strict=True)
        ):
            return True
    return False


def rows(path: AnyPath, header: Header) -> Iterator[Row]:
    plain = [columns.plain(name) for name in header.names]
    # Spaces keep namesakes apart, so that they are compared and none is lost.
    names = [name + " " * header.names[:i].count(name) for i, name in enumerate(header.names)]
    roles = columns.roles(tuple(names))
    needed = max(names.index(name) for name in roles["audio"] + roles["text"]) + 1
    width = max(i for i, name in enumerate(plain) if name) + 1
    lines = itertools.islice(text_files.all_lines(path), header.line, None)
    if header.delimiter in ",;" or header.quoted:
        records = _with_quoting(path, lines, header)
    else:
        records = _without_quoting(lines, header)

    for number, cells in records:
        where = f"{path}:{number}"
        if isinstance(cells, BadRow):
            yield where, cells
        elif not any(cells) or _repeats_header(cells, plain):
            continue
        elif len(cells) < needed or any(cells[width:]):
            count = f"it has {len(cells)} cells, but the header has {width}"
            hint = f": put quotes round a cell that holds a {header.delimiter!r}"
            yield where, BadRow(count + hint * (len(cells) >= needed))
        else:
            yield where, dict(zip(names, cells, strict=False))


def _repeats_header(cells: list[str], plain: list[str]) -> bool:
    """As files that were joined do."""
    return len(cells[0]) < 40 and all(
        columns.plain(cell) == name for cell, name in zip(cells, plain, strict=False)
    )


def _with_quoting(
    path: AnyPath, lines: Iterable[str], header: Header
) -> Iterator[tuple[int, list[str] | BadRow]]:
    trimmed = (line.rstrip(" \n") + "\n" for line in lines)  # A space after a quote is an error.
    reader = csv.reader(trimmed, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        first, fault, cells = reader.line_num + 1, "", list[str]()
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error as error:
            fault = str(error)
        if reader.line_num > first and (fault or _swallows_rows(cells, header.delimiter)):
            raise UserError(
                f"{path}:{header.line + first}: a quote opens here, and runs on to line "
                f'{header.line + reader.line_num}. Close it, or write it as "" inside quotes.'
            )
        reason = f'its quotes are wrong ({fault}): inside quotes, write a quote as ""'
        if "field limit" in fault:
            reason = f"a cell passes the limit of {_LONGEST_CELL:,} characters"
        yield header.line + first, BadRow(reason) if fault else cells


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    lines = (line for cell in cells if "\n" in cell for line in cell.split("\n"))
    return any(is_audio_name(c.strip()) for line in lines for c in line.split(delimiter))


def _without_quoting(
    lines: Iterator[str], header: Header
) -> Iterator[tuple[int, list[str] | BadRow]]:
    """Between tabs a quote is text, unless only a spreadsheet could have put it there."""
    ahead = list(itertools.islice(lines, _MOST_LINES_IN_A_CELL))
    number = header.line + 1
    while ahead:
        used, cells = 1, [cell.strip() for cell in ahead[0].split(header.delimiter)]
        if any(cell.startswith('"') and cell.count('"') % 2 for cell in cells):
            used, cells = _across_breaks(ahead, cells, header)
        elif '"' in ahead[0]:
            cells = [_unquoted(cell) for cell in cells]
        yield number, cells
        number += used
        ahead = [*ahead[used:], *itertools.islice(lines, used)]


def _across_breaks(lines: list[str], plain: list[str], header: Header) -> tuple[int, list[str]]:
    """Reads a quoted cell that holds a tab or a line break, if that makes one whole row."""
    reader = csv.reader(lines, delimiter=header.delimiter, strict=True)
    with contextlib.suppress(csv.Error):
        cells = [cell.strip() for cell in next(reader)]
        is_mended = reader.line_num > 1 or len(plain) > len(header.names)
        if (
            is_mended
            and len(cells) == len(header.names)
            and not _swallows_rows(cells, header.delimiter)
        ):
            return reader.line_num, cells
    return 1, plain


def _unquoted(cell: str) -> str:
    inner = cell[1:-1]
    if _QUOTED.fullmatch(cell) and ('""' in inner or is_audio_name(inner)):
        return inner.replace('""', '"')
    return cell
