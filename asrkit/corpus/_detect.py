"""Recognises a corpus by what it holds, and its splits by their names."""

import functools
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, absolute, as_path
from asrkit.corpus._audio import is_audio_name
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import index_parts
from asrkit.corpus._listing import Part, list_folder
from asrkit.corpus._readers import folder, kaldi, librispeech, lingvo, manifests, packed, sphinx

_log = logging.getLogger(__name__)

_SPLITS = {
    "test": {"test", "testing", "eval"},
    "dev": {"dev", "devel", "development", "val", "valid", "validation"},
    "train": {"train", "training"},
}


@functools.cache
def _log_once(message: str) -> None:
    """Logs a message once, although a run examines its corpus again for each split."""
    _log.info("%s", message)


def split_of(name: str) -> str | None:
    """Returns the split that a name mentions, or None. The last wins, so `train_dev` is "dev"."""
    words = reversed(re.findall("[a-z]+", name.lower()))
    return next((split for word in words for split in _SPLITS if word in _SPLITS[split]), None)


def open_corpus(location: str, allow_commands: bool = False) -> Index:
    """Returns an index of all the splits at `location`: a folder, a manifest or `tfrecord:GLOB`."""
    return index_parts(find_parts(location), allow_commands)


def is_corpus(location: str) -> bool:
    """Returns whether `location` is a corpus, and not another file such as audio or `id text`."""
    if location.startswith(lingvo.PREFIX) or (path := as_path(location)).is_dir():
        return True
    try:
        return bool(_in_file(absolute(path)))
    except UserError:  # The caller then reads it as text or audio, and reports the error.
        return False


def exists(location: str) -> bool:
    return location.startswith(lingvo.PREFIX) or as_path(location).exists()


def find_parts(location: str, needs_columns: bool = False) -> list[Part]:
    """Returns the subsets of the corpus at `location`, or raises a UserError that says why not.

    In a folder, a manifest with no text column is the last resort, since it may list only some
    of the audio there. With `needs_columns` it comes before the files, which have no columns.
    """
    if location.startswith(lingvo.PREFIX):
        return lingvo.from_pattern(location.removeprefix(lingvo.PREFIX))
    path = absolute(as_path(location))
    if not path.exists():
        raise UserError(f"there is no file or folder {location}")
    if path.is_dir():
        parts = _in_folder(path, depth=0, needs_text=False)
        if parts and all(part.has_text for part in parts):
            return parts
        if parts and (transcribed := _in_folder(path, depth=0, needs_text=True)):
            return transcribed
        if not (parts and needs_columns) and (plain := _plain_folders(path)):
            return plain
        if parts:
            _log_once(f"Reading manifests with no text column: {', '.join(p.key for p in parts)}")
            return parts
        raise UserError(
            f"{location} is not a corpus: it has no manifest, no shards and no audio files. "
            "docs/corpora.md lists the formats."
        )
    if is_audio_name(path.name) or not _is_regular(path):
        raise UserError(f"{location} is not a corpus. Give a folder or a manifest.")
    if parts := _in_file(path):
        return parts
    raise manifests.refuse(path)


def _is_regular(path: AnyPath) -> bool:
    """Returns whether this is a regular file. A pipe can be read only once, and may block."""
    return path.is_file() if isinstance(path, Path) else path.exists()


def _in_file(path: AnyPath) -> list[Part]:
    """Returns the parts that a single file lists, or none if it is in no known format."""
    if is_audio_name(path.name) or not _is_regular(path):
        return []
    if path.suffix in sphinx.SUFFIXES:
        return [sphinx.part(path)]
    if path.name == "wav.scp":
        return kaldi.find(path.parent)
    if path.name == packed.INDEX:
        return packed.find(path.parent)
    if "tfrec" in path.name or lingvo.is_shard(path):
        return lingvo.from_file(path)
    return manifests.from_file(path)


def _in_folder(path: AnyPath, depth: int, needs_text: bool) -> list[Part]:
    """Returns the parts in any format but a plain folder's, here or up to two levels down."""
    for find in (packed.find, kaldi.find, sphinx.find):
        if parts := find(path):
            return parts
    if parts := manifests.find(path, needs_text) or lingvo.find(path):
        return _only_splits(parts, path)
    children = list_folder(path)[0]
    if depth == 0 and (parts := _librispeech(path, children)):
        return parts
    parts = []
    for name in children if depth < 2 else ():
        for part in _in_folder(path / name, depth + 1, needs_text):
            is_named = part.name == name or (split_of(part.name) and not split_of(name))
            parts.append(part._replace(name=part.name if is_named else f"{part.name}-{name}"))
    return _only_splits(parts, path)


def _plain_roots(path: AnyPath) -> list[AnyPath]:
    """Returns the subfolders of a plain folder if they are splits, and otherwise the folder."""
    children, files = list_folder(path)
    if "train" not in map(split_of, children) or any(map(is_audio_name, files)):
        return [path]
    return [path / name for name in children]


def _plain_folders(path: AnyPath) -> list[Part]:
    for name in manifests.with_manifest_suffix(list_folder(path)[1])[:3]:
        _log_once(f"Skipping {path / name}, which lacks an audio column or a text column")
    return _only_splits([part for top in _plain_roots(path) for part in folder.find(top)], path)


def _librispeech(path: AnyPath, children: Sequence[str]) -> list[Part]:
    """Returns LibriSpeech's subsets, but refuses a folder that has it among other folders."""
    if "LibriSpeech" in children and len(children) > 1:
        raise UserError(f"{path} holds LibriSpeech and other folders. Name the one that you mean.")
    return librispeech.find(path)


def _only_splits(parts: list[Part], path: AnyPath) -> list[Part]:
    """Drops the parts that name no split, if there is a training set.

    Such a part tends to repeat the others, as Common Voice's validated.tsv does.
    """
    if not any(split_of(part.name) == "train" for part in parts):
        return parts
    if others := [part.name for part in parts if not split_of(part.name)]:
        _log_once(f"Skipping {', '.join(others)} in {path}: the name has no train, dev or test")
    return [part for part in parts if split_of(part.name)]
