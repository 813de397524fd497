"""A manifest's extra columns, such as `language`: how they are named, collected and stored."""

import array
import functools
import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from asrkit._text.writing_systems import clean
from asrkit.corpus._strings import Rows, Strings

_log = logging.getLogger(__name__)

MAX_COLUMNS = 100
_MAX_SHARED_VALUES = 1 << 16  # Past this many, a column's values are unlikely to repeat.
_SEPARATORS = re.compile(r"[\s\x00-/:-@\[-`{-\x7f\ud800-\udfff\ufeff]+")


def column_name(written: str) -> str:
    """Returns a column's name in lower case, with `_` for each run of spaces or punctuation."""
    return _SEPARATORS.sub("_", unicodedata.normalize("NFKC", written).lower()).strip("_")[:200]


@functools.lru_cache(4096)
def match_key(written: str) -> str:
    """Returns what all spellings of a name share: `Noise Level`, `noiseLevel`, `noise_level`."""
    return column_name(written).replace("_", "")


class ExtraColumn(NamedTuple):
    """One column, as a table of values and each row's place in it: often one byte for a row."""

    values: Strings  # The first is "".
    codes: NDArray[np.unsignedinteger[Any]]  # [rows]

    @classmethod
    def empty(cls, num_rows: int) -> Self:
        return cls(Strings.of([""]), np.zeros(num_rows, np.uint8))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        offsets = np.cumsum([0] + [len(part.values) for part in parts]).tolist()
        dtype = np.min_scalar_type(offsets[-1])
        codes = [part.codes.astype(dtype) + offsets[i] for i, part in enumerate(parts)]
        return cls(Strings.concatenate([part.values for part in parts]), np.concatenate(codes))

    def take(self, rows: Rows | None) -> Self:
        return self if rows is None else type(self)(self.values, self.codes[rows])

    def strings(self) -> Strings:
        """Returns each row's value."""
        return self.values.take(self.codes.astype(np.int64))


Extras = Mapping[str, ExtraColumn]


def concatenate(parts: Sequence[Extras], sizes: Sequence[int]) -> Extras:
    """Joins the columns of several indexes, with "" in the rows of one that lacks a column."""
    names: dict[str, str] = {}
    for name in (name for part in parts for name in part):
        names.setdefault(match_key(name), name)
    keyed = [{match_key(name): column for name, column in part.items()} for part in parts]
    return {
        name: ExtraColumn.concatenate(
            [part.get(key) or ExtraColumn.empty(n) for part, n in zip(keyed, sizes, strict=True)]
        )
        for key, name in names.items()
    }


def to_tables(extras: Extras) -> dict[str, dict[str, Any]]:
    """Returns the columns as tables of an index file."""
    return {
        "extra_values": {name: column.values for name, column in extras.items()},
        "extra_codes": {name: column.codes for name, column in extras.items()},
    }


def from_tables(tables: Mapping[str, Mapping[str, Any]]) -> Extras:
    """Returns the columns in an index file's tables. An older file has none."""
    values, codes = tables.get("extra_values", {}), tables.get("extra_codes", {})
    return {name: ExtraColumn(values[name], codes[name]) for name in values}


class _ColumnBuilder:
    """Collects one column, without keeping a Python object for each row."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.codes = array.array("I")  # Up to the last row that named the column.
        self._data, self._bounds = bytearray(), array.array("q", [0, 0])
        self._shared = {"": 0}

    def set(self, row: int, value: str) -> None:
        if (code := self._shared.get(value)) is None:
            code = len(self._bounds) - 1
            self._data += clean(value).replace("\0", "\ufffd").encode(errors="replace")
            self._bounds.append(len(self._data))
            if len(self._shared) < _MAX_SHARED_VALUES:
                self._shared[value] = code
        if row > len(self.codes):
            self.codes.frombytes(bytes(self.codes.itemsize * (row - len(self.codes))))
        self.codes.append(code)

    def finish(self, num_rows: int) -> ExtraColumn:
        bounds = np.frombuffer(self._bounds, np.int64)
        codes = np.zeros(num_rows, np.min_scalar_type(len(bounds)))
        codes[: len(self.codes)] = self.codes
        values = Strings(np.frombuffer(self._data, np.uint8), bounds[:-1], bounds[1:])
        return ExtraColumn(values, codes)


class ExtrasBuilder:
    """Collects extra columns row by row. It keeps the first MAX_COLUMNS names that it meets."""

    def __init__(self) -> None:
        self._columns: dict[str, _ColumnBuilder] = {}  # By `match_key`.
        self._num_rows = 0
        self._is_over_limit = False

    def add_row(self, where: str, cells: Sequence[str]) -> None:
        """Adds the next row's alternating names and values. A second `tag` becomes `tag_2`."""
        for written, value in zip(cells[::2], cells[1::2], strict=True):
            column, copy = self._column(where, written), 1
            while column and len(column.codes) > self._num_rows:
                copy += 1
                column = self._column(where, f"{written}_{copy}")
            if column:
                column.set(self._num_rows, value)
        self._num_rows += 1

    def finish(self) -> Extras:
        return {column.name: column.finish(self._num_rows) for column in self._columns.values()}

    def _column(self, where: str, written: str) -> _ColumnBuilder | None:
        key = match_key(written)
        if key and key not in self._columns:
            if len(self._columns) < MAX_COLUMNS:
                self._columns[key] = _ColumnBuilder(column_name(written))
            elif not self._is_over_limit:
                self._is_over_limit = True
                _log.warning(
                    "%s: the limit is %d extra columns, so %s and any later new ones are not read",
                    *(where, MAX_COLUMNS, column_name(written)),
                )
        return self._columns.get(key)
