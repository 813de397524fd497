"""The files of a Hugging Face model, from a folder or by name. None is ever run or unpickled."""

import contextlib
import functools
import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.hub_errors import explained, status_of
from asrkit._pretrained import downloads, preloading
from asrkit._store.tensor_files import StoredTensor, list_tensors
from asrkit._text.languages import parse_language

_log = logging.getLogger(__name__)

_WEIGHTS, _WEIGHTS_INDEX = "model.safetensors", "model.safetensors.index.json"
_CARD = "README.md"
_GIT_LFS = b"version https://git-lfs"

Tensors = Callable[[str], NDArray[np.float32]]
"""Reads a checkpoint's tensor by its name, as float32, or raises KeyError."""


class HubFiles:
    """Reads a model's files from `folder`, or if that is None, from the hub or its cache.

    On the hub, `name` may end in @ and a branch, tag or commit.
    """

    def __init__(self, name: str, folder: AnyPath | None) -> None:
        if not isinstance(folder, Path | None):
            raise UserError(f"{name}: a Hugging Face folder must be local. Copy it here.")
        self.name, self._folder = name, folder
        self.repository, _, revision = (name, "", "") if folder else name.partition("@")
        self._revision = revision or None
        self._commit: str | None = None  # That of the first file. All the others come from it.
        self._why_not_asked: str | None = None

    def revision(self) -> str | None:
        """Returns NAME@COMMIT once a file has been read, or None for a folder."""
        return self._commit and f"{self.repository}@{self._commit}"

    def json(self, name: str) -> dict[str, Any]:
        """Returns the object in a JSON file, or an empty one if there is no such file."""
        if (path := self.path(name)) is None:
            return {}
        try:
            if isinstance(content := json.loads(path.read_bytes()), dict):
                return content
            raise ValueError("it is not a JSON object")
        except (ValueError, RecursionError) as error:
            raise self._damaged(path, error) from None

    def required(self, name: str) -> Path:
        """Returns the local path of a file without which the model cannot be loaded."""
        if (path := self.path(name, is_optional=False)) is None:
            raise UserError(f"{self.name} has no {name}")
        return path

    def is_at_hand(self, name: str) -> bool:
        """Returns whether a file is in the folder or the cache. The hub is not asked."""
        if self._folder:
            return (self._folder / name).is_file()
        with explained(self.name, "model"):
            return isinstance(self._cached(name), str)

    def has_weights_at_hand(self) -> bool:
        """Returns whether the weights, or the list of their shards, need no download."""
        return any(map(self.is_at_hand, (_WEIGHTS, _WEIGHTS_INDEX)))

    def card_languages(self) -> tuple[str, ...]:
        """Returns the codes that the model card gives as `language`, or none if it gives others."""
        try:
            listed = self._card()["language"]
            # YAML reads Norwegian's code as False.
            codes = [x or "no" for x in (listed if isinstance(listed, list) else [listed])]
            return tuple(dict.fromkeys(parse_language(x).partition("-")[0] for x in codes))
        except Exception:  # A model loads whatever is wrong with its card.
            return ()

    def card_licence(self) -> str | None:
        """Returns the model card's `license`, such as cc-by-4.0, if it gives one."""
        try:
            licence = self._card()["license"]
        except Exception:  # A model trains and exports whatever is wrong with its card.
            return None
        return licence if isinstance(licence, str) else None

    def _card(self) -> dict[str, Any]:
        from huggingface_hub import repocard

        if not self.is_at_hand(_CARD) and (self._folder or self._is_cut_off(_CARD)):
            return {}
        return repocard.metadata_load(self.required(_CARD)) or {}

    @contextlib.contextmanager
    def tensors(self) -> Iterator[Tensors]:
        """Opens the safetensors files, and yields a function that reads one tensor at a time."""
        stored: dict[str, StoredTensor] = {}
        for path in self._weight_files():
            try:
                stored |= list_tensors(path)
            except safetensors.SafetensorError as error:
                raise self._damaged(path, error) from None

        def read(name: str) -> NDArray[np.float32]:
            if (tensor := stored[name]).type not in ("F32", "F16", "BF16", "F64"):
                raise UserError(
                    f"{self.name} has {name} as {tensor.type}, and asrkit loads only floats"
                )
            if (preloaded := preloading.take(tensor)) is not None:
                return preloaded
            values = tensor.mapped().astype(np.float32, copy=False)
            extremes = [values.min(initial=0), values.max(initial=0)]
            if values.ndim > 1 and not np.isfinite(extremes).all():
                raise self._damaged(tensor.path, f"{name} has values that are not finite")
            return values

        yield read

    def _damaged(self, path: Path, cause: object) -> UserError:
        with path.open("rb") as file:
            if file.read(len(_GIT_LFS)) == _GIT_LFS:
                return UserError(f"{path} is only a pointer to the file. Run `git lfs pull` there.")
        if self._folder:
            return UserError(f"{path} is damaged or incomplete ({cause}). Fetch it again.")
        return UserError(
            f"{path} is damaged or incomplete ({cause}). Delete {path.resolve()}, and it will be "
            "downloaded again."
        )

    def _weight_files(self) -> list[Path]:
        if self.is_at_hand(_WEIGHTS) or not self.is_at_hand(_WEIGHTS_INDEX):
            self._announce([_WEIGHTS])
            if whole := self.path(_WEIGHTS):
                return [whole]
        shards = self.json(_WEIGHTS_INDEX).get("weight_map")
        if not (shards and isinstance(shards, dict)):
            raise UserError(
                f"{self.name} has no model.safetensors. asrkit does not read pytorch_model.bin or "
                "a .nemo file, which can run code: save the model again with transformers' "
                "save_pretrained."
            )
        names, paths = sorted({Path(str(each)).name for each in shards.values()}), []
        self._announce(names)
        for name in names:
            if not (shard := self.path(name, is_optional=False)):
                raise UserError(f"{self.name} has no {name}, which its index lists")
            paths.append(shard)
        return paths

    def _announce(self, names: list[str]) -> None:
        """Says how much of these files is about to be downloaded, if the disk has room for it."""
        if not self._folder:
            with explained(self.name, "model"):
                missing = [each for each in names if self._cached(each) is None]
            downloads.announce(self.repository, self._revision, missing)

    def path(self, name: str, is_optional: bool = True) -> Path | None:
        """Returns a file's local path, downloading it if need be, or None if there is none.

        Of a model whose weights are cached, an optional file is absent if the hub cannot be asked.
        """
        if self._folder:
            return self._folder / name if (self._folder / name).is_file() else None
        with explained(self.name, "model"):
            # The cache comes first, so that a model stays the same and needs no network.
            found = self._cached(name)
            if found is None and is_optional and self._has_to_do_without(name):
                return None
            try:
                found = found or downloads.fetch(self.repository, self._revision, name)
            except Exception as error:
                if self._means_absent(error):
                    return None
                raise
        if not isinstance(found, str):  # The cache knows that there is no such file.
            return None
        self._revision = self._commit = (
            self._commit or Path(found).parts[-1 - len(Path(name).parts)]
        )
        return Path(found)

    def _cached(self, name: str) -> object:
        import huggingface_hub as hub  # Late, because most runs have no use for it.

        return hub.try_to_load_from_cache(self.repository, name, revision=self._revision)

    def _means_absent(self, error: Exception) -> bool:
        """Returns whether the hub has said that a file is absent. A mirror says only 404."""
        from huggingface_hub import errors

        if isinstance(error, errors.RemoteEntryNotFoundError):
            return True
        is_wrapped = isinstance(error, errors.LocalEntryNotFoundError)
        cause = error.__cause__ if is_wrapped else error
        is_bare = type(cause) is errors.HfHubHTTPError
        return bool(self._commit and is_bare and status_of(cause) == 404)

    def _has_to_do_without(self, name: str) -> bool:
        """Returns `_is_cut_off`, with a warning that the file is then taken to be absent."""
        if (is_cut_off := self._is_cut_off(name)) and name != _WEIGHTS:
            _warn_of_absence(self.name, name, self._why_not_asked)
        return is_cut_off

    def _is_cut_off(self, name: str) -> bool:
        """Returns whether the model has been fetched before, and the hub cannot be asked now."""
        import huggingface_hub as hub

        if not (self._commit and self.has_weights_at_hand()):
            return False
        if self._why_not_asked is None:
            try:  # A download would go on retrying for half a minute.
                hub.get_hf_file_metadata(
                    hub.hf_hub_url(self.repository, name, revision=self._commit)
                )
                return False
            except Exception as error:  # Its HTTP library's errors come through too.
                if self._means_absent(error):
                    return False
                self._why_not_asked = type(error).__name__
        return True


@functools.cache
def _warn_of_absence(model: str, name: str, cause: str) -> None:
    _log.warning(
        "%s is taken to have no %s: the cache has none, and Hugging Face cannot be asked (%s)",
        *(model, name, cause),
    )
