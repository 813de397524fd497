"""Chooses weights by shell-style patterns for their whole names."""

import fnmatch
from collections.abc import Collection, Sequence

from asrkit._base.errors import UserError


def matches(name: str, patterns: Sequence[str]) -> bool:
    """Returns whether any of the patterns matches the whole name."""
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def require_matches(key: str, patterns: Sequence[str], names: Collection[str]) -> None:
    """Refuses a pattern, from the Params at `key`, that matches none of the names."""
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in names):
            examples = ", ".join(sorted({f"{name.split('.')[0]}*" for name in names}))
            raise UserError(
                f"{key} has {pattern!r}, which matches no weight's whole name. Some "
                f"patterns that do: {examples}. --mode=inspect_model lists the names."
            )
