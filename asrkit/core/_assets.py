"""The versioned JSON files in which an input keeps what it learned."""

import json
from collections.abc import Mapping
from typing import Any

from asrkit._base.errors import UserError
from asrkit._base.versions import require_known_version

Assets = Mapping[str, bytes]
"""Files by name: what an input learns from the training set, such as tokens and statistics."""

VERSION = 1
TOKENS, STATISTICS = "tokens.json", "statistics.json"


def dump(**content: Any) -> bytes:
    """Returns a JSON file with these keys and the format's version."""
    return json.dumps({"version": VERSION, **content}, ensure_ascii=False, indent=1).encode()


def load(assets: Assets, name: str, key: str, default: Any = None) -> Any:
    """Returns one key of a file that `dump` wrote. Without a default, the key is required."""
    return load_keys(assets, name, {key: default})[0]


def load_keys(assets: Assets, name: str, defaults: Mapping[str, Any]) -> list[Any]:
    """Returns several keys, from one reading of the file."""
    try:
        content = json.loads(assets[name])
        require_known_version(content["version"], VERSION, name)
        return [content[k] if v is None else content.get(k, v) for k, v in defaults.items()]
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{name} is missing or damaged") from None
