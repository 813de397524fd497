"""Finds the stored model that a path or a Hugging Face name stands for."""

import re
from pathlib import Path

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, absolute, as_path
from asrkit._pretrained.hub import HubFiles
from asrkit._pretrained.importer import open_checkpoint
from asrkit._pretrained.names import FOREIGN, HUB_NAME
from asrkit._store import bundles
from asrkit._store.logdir import Logdir
from asrkit._store.source import BestCheckpoint, OneTask, Source

_CHECKPOINT = re.compile(r"ckpt-([0-9]{8,18})(\.index|\.data-00000-of-00001)?")
_OF_HUGGING_FACE = ("config.json", "model.safetensors", "adapter_config.json")


def find_source(name: str, task_name: str | None = None) -> Source:
    """Opens a logdir, a checkpoint, a bundle, or a Hugging Face folder or name, or one task.

    What is on the disk comes before the hub.
    """
    source = _whole_source(name)
    return source if task_name is None else OneTask(source, task_name)


def _whole_source(name: str) -> Source:
    path = as_path(name)
    if (named := _CHECKPOINT.fullmatch(path.name)) and absolute(path).parent.name == "train":
        return _checkpoint(Logdir(absolute(path).parent.parent), int(named[1]))
    if not path.exists() and HUB_NAME.fullmatch(name):
        return open_checkpoint(HubFiles(name, None))
    if not (path / bundles.MANIFEST).exists():
        _refuse_foreign(path)
    if (path.exists() and not path.is_dir()) or (path / "saved_model.pb").exists():
        raise UserError(f"{name} is not a logdir, a bundle or a Hugging Face folder")
    if (path / bundles.MANIFEST).exists():
        return bundles.Bundle(path)
    is_theirs = any((path / each).exists() for each in _OF_HUGGING_FACE)
    if is_theirs and not Logdir(path).params_file.exists():
        return open_checkpoint(HubFiles(name, path))
    return BestCheckpoint(Logdir(path), find_source)


def _refuse_foreign(path: AnyPath) -> None:
    """Raises a UserError for another toolkit's checkpoint, or for a folder with only that."""
    if not isinstance(path, Path) or (path / "config.json").exists() or (path / "control").exists():
        return
    files = [path] if path.is_file() else path.glob("*.nemo")
    if file := next((each for each in files if each.suffix in FOREIGN), None):
        raise UserError(
            f"{file} is {FOREIGN[file.suffix]}, which asrkit does not load. Give the model's "
            "Hugging Face name, or a folder with its config.json and model.safetensors."
        )


def _checkpoint(logdir: Logdir, step: int) -> Source:
    logdir.newest_step()  # It says so if there is none at all.
    if step not in (steps := logdir.checkpoints.steps()):
        raise UserError(
            f"there is no checkpoint of step {step} in {logdir.train}. "
            f"There are: {', '.join(map(str, steps))}."
        )
    return BestCheckpoint(logdir, find_source, step)
