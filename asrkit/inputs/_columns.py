"""Columns: a number for each utterance, read from its manifest, that reaches the task's loss."""

import abc
import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from asrkit._base.errors import UserError, suggest
from asrkit._text.languages import choose_language
from asrkit._text.writing_systems import clean
from asrkit.corpus import Index
from asrkit.corpus._strings import Strings
from asrkit.hyperparams import Configurable, Define

_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Column(Configurable):
    """Turns a manifest column's text into one number for each utterance."""

    class Params(Configurable.Params):
        source: str | None = Define(
            None, "The column's name in the manifest. None is its name in input.columns."
        )

    dtype: tf.DType = tf.float32

    def __init__(self, p: Any) -> None:
        self.p = p

    @abc.abstractmethod
    def parse(self, text: str) -> float:
        """Returns the number for a row's text, which is "" if the row has none.

        A ValueError makes the row unusable. Its message follows "the column NAME".
        """


class NumberColumn(Column):
    """A column of decimal numbers such as 0.5 or 1e3, given to the task as float32."""

    class Params(Column.Params):
        default: float | None = Define(
            None, "The value of a row that has none. With None, such a row is unusable."
        )
        at_least: float | None = Define(None, "A row with a smaller value is unusable.")
        at_most: float | None = Define(None, "A row with a larger value is unusable.")

    def __init__(self, p: Params) -> None:
        super().__init__(p)
        self._least = -_LARGEST_FLOAT32 if p.at_least is None else p.at_least
        self._most = _LARGEST_FLOAT32 if p.at_most is None else p.at_most
        if self._least > self._most:
            raise UserError(f"at_least, {p.at_least}, is more than at_most, {p.at_most}")
        if p.default is not None and not self._least <= p.default <= self._most:
            raise UserError(f"the default, {p.default}, is outside at_least and at_most")

    def parse(self, text: str) -> float:
        if not text and self.p.default is not None:
            return self.p.default
        if not text:
            raise ValueError("has no value, and no default")
        if not _DECIMAL.fullmatch(text):
            raise ValueError(f"is {text!r}, and not a number such as 0.5 or 1e3")
        if (number := float(text)) < self._least:
            raise ValueError(f"is {text}, but must be at least {self._least:g}")
        if number > self._most:
            raise ValueError(f"is {text}, but must be at most {self._most:g}")
        return number


class CategoryColumn(Column):
    """A column of names, each given to the task as its place among `values`, in int32."""

    class Params(Column.Params):
        values: tuple[str, ...] = Define(
            (), "The categories, in their exact case. A row with any other is unusable."
        )
        default: str | None = Define(
            None, "The category of a row that has none. With None, such a row is unusable."
        )

    dtype = tf.int32

    def __init__(self, p: Params) -> None:
        super().__init__(p)
        self._places = {clean(value): place for place, value in enumerate(p.values)}
        if not p.values or len(self._places) < len(p.values) or "" in self._places:
            raise UserError(
                f"values must list each category once, as in ('en', 'fr'), but is {p.values}"
            )
        if p.default is not None and clean(p.default) not in self._places:
            raise UserError(f"the default, {p.default!r}, is not among the values")

    def parse(self, text: str) -> int:
        if not (name := clean(text or self.p.default or "")):
            raise ValueError("has no value, and no default")
        if name not in self._places:
            few = len(self._places) <= 20
            hint = f" {suggest(name, self._places)}" if few else ""
            raise ValueError(f"is {text!r}, which is not among its values.{hint}")
        return self._places[name]


class LanguageColumn(Column):
    """A column of languages, as codes or names. The task gets `number_of` each, in int32."""

    class Params(Column.Params):
        known: tuple[str, ...] = Define(
            (), "The model's codes for its languages. A row in any other is unusable."
        )

    dtype = tf.int32

    @staticmethod
    def number_of(code: str) -> int:
        """Returns the number that stands for one of `known`."""
        return zlib.crc32(code.encode()) >> 1

    def parse(self, text: str) -> int:
        if not text:
            raise ValueError("has no value")
        try:
            return self.number_of(choose_language(text, self.p.known))
        except UserError:
            raise ValueError(f"is {text!r}, which is not a language that the model knows") from None


class ColumnReader:
    """Reads all of `input.columns` from a corpus."""

    def __init__(self, params: Mapping[str, Column.Params]) -> None:
        self._columns: dict[str, Column] = {}
        self._sources = {name: p.source or name for name, p in params.items()}
        for name in sorted(params):
            try:
                self._columns[name] = params[name].Instantiate()
            except UserError as error:
                raise UserError(f"input.columns.{name}: {error}") from None
        self.types = {name: tf.as_dtype(each.dtype) for name, each in self._columns.items()}

    def require(self, corpus: Index, training: bool) -> None:
        """Refuses a corpus that lacks a column. A default can stand in, but not in training."""
        for name, column in self._columns.items():
            source = self._sources[name]
            if _texts_of(corpus, source) is None and (training or _parsed(column, "")[1]):
                which = "the training set" if training else f"the corpus of {corpus.sources[0]}"
                remedy = "" if training else f" Or set input.columns.{name}.default."
                raise UserError(
                    f"input.columns.{name}: {which} has no column {source!r}. "
                    f"Its columns are: {', '.join(_names_in(corpus))}.{remedy}"
                )

    def problems(self, corpus: Index) -> dict[int, str]:
        """Returns the rows that have a bad or missing value, with the reasons."""
        return self._read(corpus)[1]

    def values(self, corpus: Index) -> dict[str, NDArray[Any]]:
        """Returns each column's numbers, [utterances]. Raises UserError for a bad one."""
        values, problems = self._read(corpus)
        if problems:
            raise UserError(corpus.describe(*min(problems.items())))
        return values

    def _read(self, corpus: Index) -> tuple[dict[str, NDArray[Any]], dict[int, str]]:
        values, problems = {}, dict[int, str]()
        for name, column in self._columns.items():
            source = self._sources[name]
            texts = _texts_of(corpus, source)
            distinct, rows = texts.coded() if texts else ([""], np.zeros(len(corpus), np.int64))
            parsed = [_parsed(column, text) for text in distinct]
            numbers = np.array([number for number, _ in parsed], self.types[name].as_numpy_dtype)
            values[name] = numbers[rows]
            is_bad = np.array([bool(fault) for _, fault in parsed], bool)
            for row in np.flatnonzero(is_bad[rows]).tolist():
                problems.setdefault(row, f"the column {source} {parsed[rows[row]][1]}")
        return values, problems


def _parsed(column: Column, text: str) -> tuple[float, str]:
    """Returns a text's number and "", or else 0 and what is wrong with it."""
    try:
        return column.parse(text.strip()), ""
    except ValueError as error:
        return 0, str(error) or f"is {text!r}, which {type(column).__name__} refuses"


def _names_in(corpus: Index) -> list[str]:
    names = {*corpus.extra_names(), "corpus", "speaker"}
    return sorted(name for name in names if _texts_of(corpus, name) is not None)


def _texts_of(corpus: Index, name: str) -> Strings | None:
    """Returns a column's text in each row, or None if the corpus has no such column."""
    try:
        texts = corpus.extra(name)
    except UserError:
        return corpus.subsets if name == "corpus" else None
    return None if name == "speaker" and not any(texts) else texts
