"""The corpus index: a column for each fact about the utterances."""

import enum
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from asrkit.corpus._strings import Rows, Strings

LONGEST_SECONDS = 300.0
"""Attention needs memory for the square of the length, so no model gets more in one piece."""

NO_TRANSCRIPT = "it has no transcript"
"""The problem of an utterance that can still be transcribed."""

_Values = TypeVar("_Values")


class Kind(enum.IntFlag):
    """How an utterance is read. With no flag, it is local and libsndfile decodes it."""

    REMOTE = 1
    CONTAINER = 2  # PyAV decodes it.
    FEATURES = 4  # Lingvo's: its "samples" are 80 values for each frame, 8,000 a second.


class _Column(Generic[_Values]):
    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, index: "Index", _: type) -> _Values:
        return index._column(self._name)


class Index:
    """Every utterance of a corpus, including those that cannot be read.

    The columns are memory-mapped, and a part of an index copies only the columns that are used.
    """

    ids = _Column[Strings]()
    texts = _Column[Strings]()  # NFC, with single spaces.
    speakers = _Column[Strings]()  # "" where unknown.
    subsets = _Column[Strings]()
    wheres = _Column[Strings]()  # The file and line that list the utterance.
    problems = _Column[Strings]()  # Why the utterance cannot be used, or "".
    hashes = _Column[NDArray[np.uint32]]()  # Of the id and the text.
    weights = _Column[NDArray[np.float32]]()  # Of the subset in a mixture, or 0.

    paths = _Column[Strings]()
    kinds = _Column[NDArray[np.uint8]]()
    records = _Column[NDArray[np.int64]]()  # The offset in a shard, or -1.
    starts = _Column[NDArray[np.int64]]()  # A segment's first sample, or -1 for a whole file.
    channels = _Column[NDArray[np.int16]]()  # -1 for the mean of all.
    num_samples = _Column[NDArray[np.int64]]()
    sample_rates = _Column[NDArray[np.int64]]()

    def __init__(self, columns: Mapping[str, Any], rows: Rows | None = None) -> None:
        self._columns, self._rows = columns, rows

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {}
        for name, column in parts[0]._columns.items():
            join: Any = Strings.concatenate if isinstance(column, Strings) else np.concatenate
            columns[name] = join([part._column(name) for part in parts])
        return cls(columns)

    def _column(self, name: str) -> Any:
        """Becomes an attribute, so that it is taken only once."""
        column = self._columns[name]
        return vars(self).setdefault(
            name, column if self._rows is None else column.take(self._rows)
        )

    def columns(self) -> dict[str, Any]:
        return {name: self._column(name) for name in self._columns}

    def replace(self, **columns: Any) -> Self:
        return type(self)(self.columns() | columns)

    def take(self, rows: Rows) -> Self:
        return type(self)(self._columns, rows if self._rows is None else self._rows[rows])

    def rows_except(self, rows: Iterable[int]) -> Rows:
        return np.delete(np.arange(len(self)), list(rows))

    def __len__(self) -> int:
        return len(self._columns["ids"] if self._rows is None else self._rows)

    @property
    def seconds(self) -> NDArray[np.float64]:
        return self.num_samples / self.sample_rates

    def has(self, kind: Kind) -> NDArray[np.bool_]:
        return (self.kinds & int(kind)) != 0

    def known_problems(self) -> dict[int, str]:
        rows = np.flatnonzero(self.problems.ends > self.problems.starts).tolist()
        return {row: self.problems[row] for row in rows}

    def unreadable_rows(self) -> dict[int, str]:
        """The known problems, apart from the lack of a transcript."""
        return {row: why for row, why in self.known_problems().items() if why != NO_TRANSCRIPT}

    def without_transcripts(self) -> Self:
        """For work on the audio alone, where the lack of a transcript is no problem."""
        problems = ("" if each == NO_TRANSCRIPT else each for each in self.problems)
        return self.replace(problems=Strings.shared(problems))

    def bad_rows(self) -> dict[int, str]:
        """What no recipe can train on, with the reasons."""
        seconds, limit = self.seconds, f"the limit is {LONGEST_SECONDS:g} s: list it in segments"
        reasons = {
            row: f"too long: {seconds[row]:.2f} s, and {limit}" if seconds[row] else "no samples"
            for row in np.flatnonzero((seconds > LONGEST_SECONDS) | (seconds == 0)).tolist()
        }
        return dict(sorted((reasons | self.known_problems()).items()))

    def describe(self, row: int, reason: str) -> str:
        return f"{self.ids[row]}: {reason} ({self.wheres[row]})"

    def summary(self) -> str:
        speakers = len(set(self.speakers.coded()[0]) - {""})
        return (
            f"{len(self):,} utterances, {self.seconds.sum() / 3600:,.2f} hours, "
            f"{f'{speakers:,} speakers' if speakers else 'no speaker names'}, "
            f"from {', '.join(sorted(self.subsets.coded()[0]))}"
        )

    def digest(self) -> str:
        """Changes with the utterances, but not with where or how the corpus is stored."""
        digest = hashlib.sha256()
        for column in (self.hashes, self.num_samples, self.sample_rates):
            digest.update(column.tobytes())
        return digest.hexdigest()
