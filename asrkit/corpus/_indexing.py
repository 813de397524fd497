"""Indexes the parts of a corpus, and keeps each index in the cache until its files change."""

import contextlib
import hashlib
import logging
import os
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.parallel import in_parallel
from asrkit.corpus import _audio, _extras, _index_file, _rows, _stamps
from asrkit.corpus._audio import Measurement
from asrkit.corpus._index import Index
from asrkit.corpus._index_file import Stored
from asrkit.corpus._listing import Part, Survey, Utterance, names_for
from asrkit.corpus._strings import Strings

_log = logging.getLogger(__name__)

_READERS_VERSION = 3  # Raise it when the same files should give another index.


def index_parts(parts: Iterable[Part], allow_commands: bool = False) -> Index:
    return Index.concatenate([_cached_index(part, allow_commands) for part in parts])


def index_files(paths: Sequence[AnyPath]) -> Index:
    """Audio files with no transcripts, in the order given."""
    names = names_for(map(str, paths))
    utterances = [Utterance(id, path, "", path) for path, id in names.items()]
    index = _rows.build("files", utterances, _measure("files", list(names)), {})
    rows = {path: row for row, path in enumerate(names)}
    return index.take(np.array([rows[str(path)] for path in paths], np.int64))


def _cached_index(part: Part, allow_commands: bool) -> Index:
    key = hashlib.sha256(ascii((part.name, part.key)).encode()).hexdigest()[:24]
    path = file_io.cache_folder() / "indexes" / f"{key}.index"
    # Paths in a manifest may be relative to the working folder.
    fingerprint = ascii((_READERS_VERSION, os.getcwd(), allow_commands))
    stored = None
    with contextlib.suppress(UserError):  # Missing, damaged or newer: it is only a cache.
        stored = _index_file.load(path)
    if stored and stored.fingerprint == fingerprint and _still_holds(stored):
        stored.release()
        return Index(stored.tables["rows"], extras=_extras.from_tables(stored.tables))
    return _index_anew(part, Survey(allow_commands), stored, fingerprint, path)


def _still_holds(stored: Stored) -> bool:
    watched, files = stored.tables["watched"], stored.tables["files"]
    for table in (watched, files):
        if not _stamps.unchanged(table["stamps"], _stamps.take(table["paths"])).all():
            return False
    # A failure may have been the moment's, or for want of PyAV.
    failed = np.flatnonzero(files["damage"].ends > files["damage"].starts)
    again = in_parallel(_audio.measure, files["paths"].take(failed))
    return all(now.damage == files["damage"][row] for row, now in zip(failed, again, strict=True))


def _index_anew(
    part: Part, survey: Survey, earlier: Stored | None, fingerprint: str, path: Path
) -> Index:
    began = time.time_ns()
    listing = tqdm(part.utterances(survey), f"Listing {part.name}", **_bar("utt"))
    utterances, extras = list[Utterance](), _extras.ExtrasBuilder()
    for each in listing:
        extras.add_row(each.where, each.extras)
        utterances.append(each._replace(extras=()) if each.extras else each)
    if not utterances:
        raise UserError(f"{part.key} lists no utterances")
    audio = list(dict.fromkeys(u.path for u in utterances if not u.problem and not u.record))
    watched, paths = Strings.of(survey.watched), Strings.of(audio)
    watched_stamps, stamps = _stamps.take(watched), _stamps.take(paths)

    measured = _unchanged_files(earlier.tables["files"]) if earlier else {}
    if fresh := [each for each in audio if each not in measured]:
        _log.info("Indexing %s: decoding %s files", part.name, f"{len(fresh):,}")
        measured |= _measure(part.name, fresh)
    index = _rows.build(part.name, utterances, measured, extras.finish())
    tables = {
        "rows": index.columns(),
        **_extras.to_tables(index.extra_columns()),
        "watched": {"paths": watched, "stamps": _stamps.to_keep(watched_stamps, began)},
        "files": {
            "paths": paths,
            "stamps": _stamps.to_keep(stamps, began),
            "numbers": np.fromiter((n for each in audio for n in measured[each][:4]), np.int64),
            "damage": Strings.shared(measured[each].damage for each in audio),
        },
    }
    try:
        _index_file.save(tables, fingerprint if survey.is_final else "", path)
    except OSError as error:
        _log.warning("the index cannot be kept (%s). Set ASRKIT_CACHE to a writable folder.", error)
    return index


def _unchanged_files(files: Mapping[str, Any]) -> dict[str, Measurement]:
    same = _stamps.unchanged(files["stamps"], _stamps.take(files["paths"]))
    rows = np.flatnonzero(same & (files["damage"].ends == files["damage"].starts))
    numbers = files["numbers"].reshape(-1, 4)[rows].tolist()
    paths = files["paths"].take(rows)
    return {path: Measurement(*each) for path, each in zip(paths, numbers, strict=True)}


def _measure(name: str, paths: Sequence[str]) -> dict[str, Measurement]:
    found = tqdm(in_parallel(_audio.measure, paths), f"Indexing {name}", len(paths), **_bar("file"))
    return dict(zip(paths, found, strict=True))


def _bar(unit: str) -> dict[str, Any]:
    return {"unit": unit, "leave": False, "disable": None}
