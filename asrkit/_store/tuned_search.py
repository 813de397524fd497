"""The search that `asrkit tune` chose for a run: `control/search.json`."""

import json
from collections.abc import Mapping
from typing import Any

from asrkit._base import file_io, text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.versions import require_known_version

VERSION = 1

Options = dict[str, Any]
"""Options of `asrkit.load`, such as `lm_weight`."""


def read(file: AnyPath) -> dict[str, Options]:
    """Returns the options of each task that has been tuned, by its name."""
    if not file.exists():
        return {}
    try:
        content = json.loads(text_files.read_text(file))
        require_known_version(content["version"], VERSION, file)
        return {name: dict(options) for name, options in content["tasks"].items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(f"{file} is damaged. Delete it, and run `asrkit tune` again.") from None


def write(file: AnyPath, task_name: str, options: Mapping[str, Any]) -> None:
    """Replaces one task's options."""
    tasks = read(file) | {task_name: options}
    file_io.write_text(file, json.dumps({"version": VERSION, "tasks": tasks}, indent=1) + "\n")
