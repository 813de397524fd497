"""The interface of a family of Hugging Face models, and the choice of one for a checkpoint."""

import contextlib
import importlib
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

from asrkit._base.errors import UserError
from asrkit._base.file_io import absolute, as_path
from asrkit._pretrained import preloading
from asrkit._pretrained.hub import HubFiles, Tensors
from asrkit._store.model import Model
from asrkit._store.origin import Origin
from asrkit._store.restoring import Misfit
from asrkit._store.source import Source
from asrkit.core import RunParams

_IMPORTERS: dict[str, type["Importer"]] = {}


class Importer(Source):
    """Presents one family's checkpoints as asrkit's Params, assets and weights.

    A new family is a module or package in this folder, with a subclass that sets `model_types`
    and writes `params`, `assets` and `weights`. Nothing else needs to name it.
    """

    model_types: ClassVar[tuple[str, ...]]
    """The values of `model_type` in config.json that this family reads."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _IMPORTERS.update(dict.fromkeys(vars(cls).get("model_types", ()), cls))

    def __init__(self, files: HubFiles) -> None:
        self.files, self.name = files, files.name
        self.config = files.json("config.json")

    def location(self) -> str:
        return self.hub_revision() or super().location()

    def hub_revision(self) -> str | None:
        return self.files.revision()

    def origin(self) -> Origin:
        repository, _, commit = (self.hub_revision() or "").partition("@")
        name = repository or absolute(as_path(self.name)).name  # A path may be private.
        return Origin(name, commit or None, self.files.card_licence())

    def require_config(self, part: dict[str, Any] | None = None, /, **supported: object) -> None:
        """Refuses a checkpoint whose config.json, or `part` of it, gives a key another value."""
        settings = self.config if part is None else part
        for key, value in supported.items():
            if settings.get(key, value) != value:
                raise UserError(
                    f"{self.name} has {key} {settings[key]!r}, and asrkit loads only {value!r}"
                )

    @contextlib.contextmanager
    def tensors(self) -> Iterator[Tensors]:
        """Yields the reader of the tensors, and explains a missing or misshapen one."""
        with self.files.tensors() as tensors:
            try:
                yield tensors
            except (KeyError, IndexError, ValueError) as error:
                fault = "has no tensor" if isinstance(error, KeyError) else "has a wrong shape:"
                raise self._misfit(f"{fault} {error}") from None

    def model(self, p: RunParams) -> Model:
        try:
            return super().model(p)
        except Misfit as error:
            raise self._misfit(f"has no {error.name} of shape {error.shape}") from None

    def require_room(self, size: int) -> None:
        if not preloading.is_running():  # Or the weights would count twice.
            super().require_room(size)

    def _misfit(self, fault: str) -> UserError:
        return UserError(f"{self.name} does not fit its config.json: it {fault}")


def import_families() -> None:
    """Imports every module of this package, which registers the importers and the exporters."""
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")


def open_checkpoint(files: HubFiles) -> Source:
    """Returns the importer for a checkpoint's `model_type`, or raises a UserError."""
    import_families()
    if "model_type" not in (config := files.json("config.json")):
        if files.path("adapter_config.json"):
            raise UserError(
                f"{files.name} is a PEFT adapter, and not a whole model. Merge it into its base "
                "with peft's merge_and_unload, and save that with save_pretrained."
            )
        is_converted = config.keys() & {"suppress_ids", "lang_ids"}
        other = "this conversion for faster-whisper" if is_converted else "a .nemo or GGML file"
        raise UserError(
            f"{files.name} has no config.json that says what kind of model it is. asrkit loads "
            f"checkpoints in the layout of transformers, and not {other}."
        )
    if (model_type := str(config.get("model_type"))) not in _IMPORTERS:
        architectures = str(config.get("architectures") or "").strip("[]").replace("'", "")
        raise UserError(
            f"{files.name} is a model of the type {model_type} ({architectures or 'unnamed'}). "
            f"asrkit loads {', '.join(sorted(_IMPORTERS))}."
        )
    return _IMPORTERS[model_type](files)
