"""Sphinx's layout, as in AN4: `etc/*_<split>.fileids` and `.transcription`, audio in `wav/`."""

import functools
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, matches
from asrkit.corpus._listing import Entry, FileTracker, Part, bad_entry

SUFFIXES = (".fileids", ".transcription")


def find(folder: AnyPath) -> list[Part]:
    """Returns a part for each `.fileids` file."""
    return [part(each) for each in matches(folder, "etc/*.fileids")]


def part(file: AnyPath) -> Part:
    fileids = file.with_suffix(".fileids")
    return Part(file.stem, str(fileids), functools.partial(_entries, fileids))


def _entries(fileids: AnyPath, tracker: FileTracker) -> Iterator[Entry]:
    transcription = fileids.with_suffix(".transcription")
    texts: dict[str, str] = {}
    unlisted: dict[str, str] = {}
    for where, line in tracker.lines(transcription):
        text, bracket, id = line.removesuffix(")").rpartition("(")
        if not (bracket and id and line.endswith(")")):
            raise UserError(f"{where}: expected `TEXT (id)`, but found {line[:80]!r}")
        id, text = PurePosixPath(id.strip()).name, re.sub("</?s>", " ", text)
        if texts.setdefault(id, text) != text:
            raise UserError(f"{where}: {id} already has another transcript")
        unlisted[id] = where

    for where, line in tracker.lines(fileids):
        stem = PurePosixPath("wav", line.replace("\\", "/"))
        paths = [f"{fileids.parent.parent / str(stem)}{end}" for end in (".wav", ".sph", ".flac")]
        unlisted.pop(stem.name, None)
        path = next(filter(tracker.exists, paths), paths[0])
        yield Entry(stem.name, path, texts.get(stem.name), where, stem.parent.name)
    for id, where in unlisted.items():
        yield bad_entry(where, f"it has no line in {fileids.name}", id)._replace(text=texts[id])
