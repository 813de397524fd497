"""The corpus index: a column for each fact about the utterances."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


@dataclasses.dataclass(frozen=True)
class Strings:
    """A column of text as spans of one buffer: a Python string each would triple the memory."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    @classmethod
    def of(cls, strings: Iterable[str]) -> Self:
        encoded = [string.encode(errors="surrogateescape") for string in strings]
        sizes = np.array([len(each) for each in encoded], np.int64)
        ends = np.cumsum(sizes)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), ends - sizes, ends)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        shifts = np.cumsum([0] + [len(part.data) for part in parts])
        return cls(
            np.concatenate([part.data for part in parts]),
            np.concatenate([part.starts + shifts[i] for i, part in enumerate(parts)]),
            np.concatenate([part.ends + shifts[i] for i, part in enumerate(parts)]),
        )

    def take(self, rows: Rows) -> Self:
        return type(self)(self.data, self.starts[rows], self.ends[rows])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, row: int) -> str:
        return str(self.data.data[self.starts[row] : self.ends[row]], "utf-8", "surrogateescape")

    def __iter__(self) -> Iterator[str]:
        data = self.data.data
        for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True):
            yield str(data[start:end], "utf-8", "surrogateescape")


@dataclasses.dataclass(frozen=True)
class Index:
    """Every utterance of a corpus, including those that cannot be read."""

    root: Path
    ids: Strings
    paths: Strings  # Under `root`, unless absolute.
    texts: Strings  # NFC, with single spaces.
    speakers: Strings
    subsets: Strings
    problems: Strings  # Why the utterance cannot be used, or "".
    num_samples: NDArray[np.int64]
    sample_rates: NDArray[np.int64]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Joins indexes that share a root."""
        if len(parts) == 1:
            return parts[0]
        columns: dict[str, Any] = {}
        for name, column in parts[0].columns().items():
            join: Any = Strings.concatenate if isinstance(column, Strings) else np.concatenate
            columns[name] = join([getattr(part, name) for part in parts])
        return cls(parts[0].root, **columns)

    def columns(self) -> dict[str, Any]:
        return {name: column for name, column in vars(self).items() if name != "root"}

    def take(self, rows: Rows) -> Self:
        taken = {name: column.take(rows) for name, column in self.columns().items()}
        return type(self)(self.root, **taken)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def seconds(self) -> NDArray[np.float64]:
        return self.num_samples / self.sample_rates

    def known_problems(self) -> dict[int, str]:
        rows = np.flatnonzero(self.problems.ends > self.problems.starts).tolist()
        return {row: self.problems[row] for row in rows}

    def summary(self) -> str:
        seconds = self.seconds.sum()
        return (
            f"{len(self):,} utterances, {seconds / 3600:,.2f} hours, "
            f"{len(set(self.speakers)):,} speakers, from {', '.join(sorted(set(self.subsets)))}"
        )

    def digest(self) -> str:
        """Changes with anything that changes the batches, but not with where the corpus is."""
        digest = hashlib.sha256(self.num_samples.tobytes() + self.sample_rates.tobytes())
        for name, text in zip(self.ids, self.texts, strict=True):
            digest.update(f"{name} {text}\n".encode(errors="surrogateescape"))
        return digest.hexdigest()
