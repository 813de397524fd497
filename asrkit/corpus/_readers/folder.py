"""A plain folder: `x.wav` beside `x.txt` or, with no `.txt` at all, a folder for each label."""

import functools
import logging
import os
from collections.abc import Iterator

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._text.writing_systems import clean
from asrkit.corpus._audio import is_audio_name
from asrkit.corpus._listing import Entry, FileTracker, Part, ids_for_files

_log = logging.getLogger(__name__)

_TRANSCRIPTS = (".txt", ".lab")


def find(folder: AnyPath, with_transcripts: bool = True) -> list[Part]:
    """Returns the folder as one part, or none if it has no audio at any depth."""
    listing = FileTracker(allow_commands=False).walk(folder)
    if any(is_audio_name(name) for _, files in listing for name in files):
        read, key = (_entries, "") if with_transcripts else (_recordings, " (audio alone)")
        return [Part(folder.name, f"{folder}{key}", functools.partial(read, folder))]
    return []


def _recordings(top: AnyPath, tracker: FileTracker) -> Iterator[Entry]:
    """Yields each audio file with an empty text, as for a folder of noise."""
    for folder, files in tracker.walk(top):
        for path in (f"{folder}/{name}" for name in files if is_audio_name(name)):
            yield Entry(path.removeprefix(f"{top}/"), path, "", path)


def _audio_files(
    top: AnyPath, tracker: FileTracker
) -> tuple[list[tuple[AnyPath, str, str | None]], bool]:
    """Returns each file's (folder, name, transcript's name), and whether folders are labels."""
    found: list[tuple[AnyPath, str, str | None]] = []
    for folder, files in tracker.walk(top):
        texts = {_stem(name): name for name in files if name.lower().endswith(_TRANSCRIPTS)}
        for name in filter(is_audio_name, files):
            found.append((folder, name, texts.get(_stem(name)) or texts.get(clean(name))))
    folders = {folder for folder, _, _ in found}
    are_labels = len(folders) > 1 and not any(transcript for _, _, transcript in found)
    return found, are_labels and all(folder.parent == top for folder in folders)


def _entries(top: AnyPath, tracker: FileTracker) -> Iterator[Entry]:
    found, are_labels = _audio_files(top, tracker)
    if are_labels:
        _log.info("%s has no .txt files, so its folders' names are taken as the transcripts", top)

    ids = ids_for_files(f"{folder}/{name}" for folder, name, _ in found)
    for folder, name, transcript in found:
        path = f"{folder}/{name}"
        label = folder.name.encode(errors="replace").decode() if are_labels else None
        entry = Entry(ids[path], path, label, path)
        if transcript:
            try:
                text = text_files.read_text(tracker.watch(folder / transcript))
                entry = entry._replace(text=text)
            except UserError as error:
                entry = entry._replace(problem=str(error))
        yield entry


def _stem(name: str) -> str:
    return clean(os.path.splitext(name)[0])
