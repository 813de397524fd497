"""A compact column of strings. A Python string for each row would triple the memory."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]  # Row numbers.


@dataclasses.dataclass(frozen=True)
class Strings(Sequence[str]):
    """A sequence of strings in one UTF-8 buffer: row i is data[starts[i] : ends[i]]."""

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
    def shared(cls, strings: Iterable[str]) -> Self:
        """Returns a column that stores equal strings once, which also makes `coded` quick."""
        codes: dict[str, int] = {}
        rows = np.fromiter((codes.setdefault(each, len(codes)) for each in strings), np.int64)
        return cls.of(codes).take(rows)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        shifts = np.cumsum([0] + [len(part.data) for part in parts])
        return cls(
            np.concatenate([part.data for part in parts]),
            np.concatenate([part.starts + shifts[i] for i, part in enumerate(parts)]),
            np.concatenate([part.ends + shifts[i] for i, part in enumerate(parts)]),
        )

    def take(self, rows: Rows) -> Self:
        """Returns the rows with these numbers, sharing the buffer."""
        return type(self)(self.data, self.starts[rows], self.ends[rows])

    def coded(self) -> tuple[list[str], Rows]:
        """Returns the distinct strings in order of appearance, and each row's index among them."""
        keys = np.where(self.ends > self.starts, self.starts, -1)
        _, firsts, spans = np.unique(keys, return_index=True, return_inverse=True)
        order, names = np.argsort(firsts), dict[str, int]()
        codes = np.empty_like(firsts)
        codes[order] = [names.setdefault(name, len(names)) for name in self.take(firsts[order])]
        return list(names), codes[spans]

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, row: int) -> str: ...

    @overload
    def __getitem__(self, row: slice) -> Self: ...

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return type(self)(self.data, self.starts[row], self.ends[row])
        return str(self.data.data[self.starts[row] : self.ends[row]], "utf-8", "surrogateescape")

    def __iter__(self) -> Iterator[str]:
        data = self.data.data
        for first in range(0, len(self), 1 << 16):
            some = slice(first, first + (1 << 16))
            for start, end in zip(
                self.starts[some].tolist(), self.ends[some].tolist(), strict=True
            ):
                yield str(data[start:end], "utf-8", "surrogateescape")
