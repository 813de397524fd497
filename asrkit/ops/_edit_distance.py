"""Edit distance between sequences of any tokens."""

from collections.abc import Hashable, Iterable

from asrkit.ops import _levenshtein


def edit_distance(reference: Iterable[Hashable], hypothesis: Iterable[Hashable]) -> int:
    """Returns the fewest substitutions, deletions and insertions that turn one into the other."""
    return _levenshtein.distance(*_numbered(reference, hypothesis))


def align(reference: Iterable[Hashable], hypothesis: Iterable[Hashable]) -> str:
    """Returns a cheapest alignment, as a letter for each edit: `=`, `S`, `D` or `I`."""
    return _levenshtein.align(*_numbered(reference, hypothesis))


def _numbered(*sequences: Iterable[Hashable]) -> list[list[int]]:
    numbers: dict[Hashable, int] = {}
    return [[numbers.setdefault(token, len(numbers)) for token in each] for each in sequences]
