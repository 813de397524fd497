"""The options of `asrkit.load` that change a search."""

from collections.abc import Mapping
from typing import Any


def demanding_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options of `asrkit.load`, less those that ask for what any model can do."""
    plain = {"guards": False, "task": "transcribe", "prompt": ""}

    def is_plain(name: str, value: Any) -> bool:
        return value is None or (isinstance(value, type(plain[name])) and value == plain[name])

    return {k: v for k, v in options.items() if not (k in plain and is_plain(k, v))}
