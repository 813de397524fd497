"""Chooses weights by shell-style patterns for their whole names."""

import fnmatch
from collections.abc import Collection, Sequence

from asrkit._base.errors import UserError
from asrkit.core._lora import matrix_of


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Returns whether any of the patterns matches the whole name, or for a factor its matrix's."""
    names = (name, matrix_of(name) or name)
    return any(fnmatch.fnmatchcase(each, pattern) for pattern in patterns for each in names)


def require_matches(key: str, patterns: Sequence[str], names: Collection[str]) -> None:
    """Refuses a pattern, from the Params at `key`, that matches none of the names."""
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in names):
            examples = ", ".join(sorted({f"{name.split('.')[0]}*" for name in names}))
            raise UserError(
                f"{key} has {pattern!r}, which matches no weight's whole name. Some "
                f"patterns that do: {examples}. --mode=inspect_model lists the names."
            )


def as_patterns(names: Sequence[str], others: Sequence[str]) -> str:
    """Returns names of weights as the shortest patterns that match none of the others."""

    def pattern(name: str) -> str:
        starts = (name[: at + 1] for at, letter in enumerate(name) if letter == ".")
        own = (start for start in starts if not any(each.startswith(start) for each in others))
        return next((f"{start}*" for start in own), name)

    return ", ".join(dict.fromkeys(map(pattern, names)))
