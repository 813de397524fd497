"""LibriSpeech's layout: `<subset>/<speaker>/<chapter>/<id>.flac` beside a `.trans.txt`."""

import fnmatch
import functools
import os
from collections.abc import Iterator

from asrkit._base.file_io import AnyPath, matches
from asrkit.corpus._audio import is_audio_name
from asrkit.corpus._listing import Entry, FileTracker, Part

_TRANSCRIPTS = "*.trans.txt"


def subsets(folder: AnyPath) -> list[Part]:
    """Returns a part for each subset. `folder` may be a subset, LibriSpeech, or its parent."""
    if _holds_transcripts(folder, 2):
        return [part(folder)]
    for root in (folder / "LibriSpeech", folder):
        if found := [part(each) for each in matches(root, "*") if _holds_transcripts(each, 2)]:
            return found
    return []


def find(folder: AnyPath) -> list[Part]:
    """Returns what `subsets` does, but also takes a speaker's or a chapter's folder."""
    if _holds_transcripts(folder, 0) or _holds_transcripts(folder, 1):
        return [part(folder)]
    return subsets(folder)


def part(folder: AnyPath) -> Part:
    return Part(folder.name, str(folder), functools.partial(_entries, folder))


def _holds_transcripts(folder: AnyPath, depth: int) -> bool:
    return any(folder.glob("*/" * depth + _TRANSCRIPTS))


def _entries(subset: AnyPath, tracker: FileTracker) -> Iterator[Entry]:
    for folder, files in tracker.walk(subset):
        names = sorted(filter(is_audio_name, files), key=lambda name: name.endswith(".flac"))
        audio = {os.path.splitext(name)[0]: name for name in names}
        speaker, untranscribed = folder.parent.name, dict(audio)
        for transcripts in fnmatch.filter(files, _TRANSCRIPTS):
            for where, line in tracker.lines(folder / transcripts):
                id, *words = line.split()
                untranscribed.pop(id, None)
                path = f"{folder}/{audio.get(id, id + '.flac')}"
                yield Entry(id, path, " ".join(words), where, speaker)
        for id, name in untranscribed.items():
            yield Entry(id, f"{folder}/{name}", None, f"{folder}/{name}", speaker)
