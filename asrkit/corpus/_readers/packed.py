"""The folder that `asrkit pack` writes: TFRecord shards, and an index of their records."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from asrkit._base.file_io import AnyPath
from asrkit._base.parallel import in_parallel
from asrkit.corpus import _audio, _extras, _index_file, _native
from asrkit.corpus._index import NO_TRANSCRIPT, Index
from asrkit.corpus._listing import Entry, FileTracker, Part, Record
from asrkit.corpus._native import Unreadable

INDEX = "asrkit.index"


def find(folder: AnyPath) -> list[Part]:
    """Returns a part for each subset of a pack, or none if the folder is not one."""
    if not (folder / INDEX).exists():
        return []
    tables = _index_file.load(folder / INDEX).tables
    columns = tables["rows"] | {"sources": tables["rows"]["wheres"]}  # Its name in the format.
    index = Index(columns, extras=_extras.from_tables(tables))
    names, codes = index.subsets.coded()
    subsets = {name: index.take(np.flatnonzero(codes == code)) for code, name in enumerate(names)}
    return [
        Part(name, str(folder), functools.partial(_entries, folder, subset))
        for name, subset in subsets.items()
    ]


def _entries(folder: AnyPath, index: Index, tracker: FileTracker) -> Iterator[Entry]:
    tracker.watch(folder / INDEX)
    shards = {name: str(tracker.watch(folder / name)) for name in index.paths.coded()[0] if name}
    by_shard = itertools.groupby(_listed(index, shards), lambda each: each.path)
    for entries in in_parallel(_verified, (list(group) for _, group in by_shard)):
        yield from entries


def _listed(index: Index, shards: dict[str, str]) -> Iterator[Entry]:
    """Yields the rows of a pack's index as entries. `shards` has each shard's path, by name."""
    columns: list[Any] = [index.ids, index.paths, index.texts, index.sources, index.speakers]
    numbers = zip(index.records, index.num_samples, index.sample_rates, strict=True)
    names = index.extra_names()
    for id, shard, text, where, speaker, problem, record, *values in zip(
        *columns, index.problems, numbers, *map(index.extra, names), strict=True
    ):
        if problem == NO_TRANSCRIPT:
            text, problem = None, ""
        path, found = shards.get(shard, ""), Record(*map(int, record))  # type: ignore[arg-type]
        where = f"{path}@{found.offset}" if path else where
        extras = tuple(itertools.chain(*zip(names, values, strict=True)))
        yield Entry(id, path, text, where, speaker, problem, record=found, extras=extras)


def _verified(entries: list[Entry]) -> list[Entry]:
    """Returns one shard's entries, with a problem for each record that fails its checks."""
    path = entries[0].path
    try:
        if path:
            with _audio.for_native(path) as file:
                return [_with_problem(each, _record_problem(file, each)) for each in entries]
    except Unreadable as cause:
        return [_with_problem(each, str(cause)) for each in entries]
    return entries


def _record_problem(file: Any, entry: Entry) -> str:
    assert entry.record
    try:
        example = _native.read_record(file, entry.record.offset)
        if _native.find_feature(example, "id") != entry.id.encode(errors="surrogateescape"):
            return "it is not the shard that the index was written with"
    except Unreadable as cause:
        return str(cause)
    return ""


def _with_problem(entry: Entry, cause: str) -> Entry:
    return entry._replace(problem=f"cannot read {entry.path}: {cause}" if cause else "")
