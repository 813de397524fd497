"""The files of a Hugging Face model, from a folder or by name. None is ever run or unpickled."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath

Tensors = Callable[[str], NDArray[np.float32]]
"""Reads a checkpoint's tensor by its name, as float32, or raises KeyError."""


class HubFiles:
    """Reads a model's files from `folder`, or if that is None, from the hub or its cache."""

    def __init__(self, name: str, folder: AnyPath | None) -> None:
        if not isinstance(folder, Path | None):
            raise UserError(f"{name}: a Hugging Face folder must be local. Copy it here.")
        self.name, self._folder = name, folder

    def json(self, name: str) -> dict[str, Any]:
        """Returns the object in a JSON file, or an empty one if there is no such file."""
        if (path := self.path(name)) is None:
            return {}
        try:
            if isinstance(content := json.loads(path.read_bytes()), dict):
                return content
            raise ValueError("it is not a JSON object")
        except ValueError as error:
            raise UserError(f"{path} is damaged: {error}") from None

    @contextlib.contextmanager
    def tensors(self) -> Iterator[Tensors]:
        """Opens the safetensors files, and yields a function that reads one tensor at a time."""
        with contextlib.ExitStack() as stack:
            files: dict[str, Any] = {}
            for path in self._weight_files():
                try:
                    file = stack.enter_context(safetensors.safe_open(path, "numpy"))
                except safetensors.SafetensorError as error:
                    raise UserError(f"{path} is damaged ({error}). Fetch it again.") from None
                files |= dict.fromkeys(file.keys(), file)
            yield lambda name: files[name].get_tensor(name).astype(np.float32, copy=False)

    def _weight_files(self) -> Iterator[Path]:
        if whole := self.path("model.safetensors"):
            yield whole
            return
        if not (shards := self.json("model.safetensors.index.json").get("weight_map")):
            raise UserError(
                f"{self.name} has no model.safetensors. asrkit does not read pytorch_model.bin, "
                "which can run code: save the model again with transformers' save_pretrained."
            )
        for name in sorted({Path(str(each)).name for each in shards.values()}):
            if not (shard := self.path(name)):
                raise UserError(f"{self.name} has no {name}, which its index lists")
            yield shard

    def path(self, name: str) -> Path | None:
        """Returns a file's local path, downloading it if need be, or None if there is none."""
        if self._folder:
            return self._folder / name if (self._folder / name).is_file() else None
        import huggingface_hub as hub  # Late, because most runs have no use for it.

        try:
            # The cache comes first, so that a model stays the same and needs no network.
            found = hub.try_to_load_from_cache(self.name, name)
            found = hub.hf_hub_download(self.name, name) if found is None else found
            return Path(found) if isinstance(found, str) else None
        except hub.errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:  # Its HTTP library's errors come through too.
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(
                f"there is no folder {self.name}, and Hugging Face did not give the {name} of a "
                f"model by that name ({cause})"
            ) from None
