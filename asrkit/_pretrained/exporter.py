"""The interface by which a family writes a model in the layout of transformers."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._pretrained.hub import Tensors
from asrkit._pretrained.importer import import_families
from asrkit.core import Assets, RunParams
from asrkit.hyperparams import Params
from asrkit.inputs import SpeechInput
from asrkit.tasks.asr import AsrTask

_EXPORTERS: list[type["Exporter"]] = []
_PLAIN_INPUT = {"normalization": "global", "pad_seconds": 0, "crop_seconds": None}


class Checkpoint(NamedTuple):
    """The content of a Hugging Face folder, but for its model card."""

    files: dict[str, Any]  # Bytes, or what is to be written as JSON.
    tensors: dict[str, NDArray[Any]]


class Exporter(abc.ABC):
    """The reverse of an Importer. It needs only a model's Params, assets and weights."""

    encoder_class: ClassVar[type]
    """The encoder by which a model is of this family."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _EXPORTERS.append(cls)

    def __init__(self, p: RunParams, assets: Assets) -> None:
        """Raises a UserError for Params that the layout cannot express."""
        self.task: Any = p.task
        self.input: Any = p.input
        self.assets, heads = assets, p.task.Get("heads")
        name = p.task.Get("decode_with") or max(sorted(heads), key=lambda x: heads[x].weight)
        if name not in heads:
            raise UserError(f"task.decode_with is {name}, and there is no such head")
        self.head_name, self.head = f"heads.{name}", heads[name]
        self.require_class("input", p.input, SpeechInput)
        for key, usual in _PLAIN_INPUT.items():
            self.require_value(f"input.{key}", p.input.Get(key), usual)

    def require_class(self, key: str, p: Params | None, *classes: type) -> None:
        if p is None or not issubclass(p.cls, classes):
            names = " or ".join(each.__name__ for each in classes)
            raise self._refusal(key, p and p.cls.__name__, names)

    def require_value(self, key: str, value: object, expected: object) -> None:
        if value != expected:
            raise self._refusal(key, value, expected)

    def _refusal(self, key: str, value: object, expected: object) -> UserError:
        return UserError(
            f"{key} is {value}, and under a {self.encoder_class.__name__} transformers can express "
            f"only {expected}. Choose another --format."
        )

    def checkpoint(self, weights: Mapping[str, NDArray[np.float32]]) -> Checkpoint:
        """Returns the folder's content. Of the heads, it has only the one that decodes."""
        unused = dict.fromkeys(weights)

        def read(name: str) -> NDArray[np.float32]:
            if name not in weights:
                raise UserError(f"transformers needs the weight {name}, which this model lacks")
            unused.pop(name, None)
            return weights[name]

        checkpoint = self.convert(read)
        for name in unused:
            if name.startswith(("encoder.", f"{self.head_name}.")):
                raise UserError(f"transformers has no place for {name}. Choose another --format.")
        return checkpoint

    @abc.abstractmethod
    def convert(self, weights: Tensors) -> Checkpoint:
        """Returns the files and the tensors, for weights under the names that a task gives them."""


def exporter_for(p: RunParams, assets: Assets) -> Exporter:
    """Returns the exporter of a model's family, or raises a UserError if there is none."""
    import_families()
    if not issubclass(p.task.cls, AsrTask):
        raise UserError(
            f"--format=huggingface is for speech recognisers, and task is {p.task.cls.__name__}"
        )
    encoder = p.task.Get("encoder").cls
    for each in _EXPORTERS:
        if issubclass(encoder, each.encoder_class):
            return each(p, assets)
    names = ", ".join(sorted(each.encoder_class.__name__ for each in _EXPORTERS))
    raise UserError(
        f"task.encoder is {encoder.__name__}, and transformers has a layout only for these: "
        f"{names}. Choose another --format."
    )


def renamed_keys(p: Params, names: Mapping[str, str]) -> dict[str, Any]:
    """Returns the values of these keys under their names in a checkpoint's settings."""
    return {theirs: p.Get(ours) for ours, theirs in names.items()}
