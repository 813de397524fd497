"""Tells what kind of model a name stands for."""

import re

from asrkit._errors import UserError
from asrkit._files import as_path
from asrkit.runner import _bundle
from asrkit.runner._hub import HubFiles
from asrkit.runner._hub_model import HubModel
from asrkit.runner._logdir import Logdir
from asrkit.runner._source import BestCheckpoint, Source

# Not `runs/...`, where a mistyped logdir would be.
_HUB_NAME = re.compile(r"(?!runs/)\w[\w.-]*/\w[\w.-]*")


def find_source(name: str) -> Source:
    """A logdir, a bundle, or a Hugging Face folder or name. What is on the disk comes first."""
    path = as_path(name)
    if not path.exists() and _HUB_NAME.fullmatch(name):
        return HubModel(HubFiles(name, None))
    if (path.exists() and not path.is_dir()) or (path / "saved_model.pb").exists():
        raise UserError(f"{name} is not a logdir, a bundle or a Hugging Face folder")
    if (path / _bundle.MANIFEST).exists():
        return _bundle.Bundle(path)
    if (path / "config.json").exists() and not Logdir(path).params_file.exists():
        return HubModel(HubFiles(name, path))
    return BestCheckpoint(Logdir(path))
