"""What a format's reader gives, and the Survey through which it looks at files."""

import collections
import itertools
import os
import posixpath
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._base.remote import SCHEME
from asrkit.corpus._audio import is_audio_name


class Record(NamedTuple):
    """An utterance in a shard, which its reader has checked and measured."""

    offset: int
    num_samples: int
    sample_rate: int
    are_features: bool = False


class Utterance(NamedTuple):
    id: str
    path: str
    text: str | None  # None if it has no transcript.
    where: str
    speaker: str = ""
    problem: str = ""
    start: float | None = None  # Seconds. None is the file's own start, or end.
    end: float | None = None
    channel: int = -1
    record: Record | None = None
    extras: Sequence[tuple[str, str]] = ()  # The name and value of each extra column.


def faulty(where: str, problem: str, id: str = "") -> Utterance:
    """A row that says too little to find its audio."""
    return Utterance(id or posixpath.basename(where), "", None, where, problem=problem)


class Survey:
    """Notes each file and folder that a listing depends on: while they stand, so does the index."""

    def __init__(self, allow_commands: bool) -> None:
        self.allow_commands = allow_commands
        self.watched: dict[str, None] = {}
        self.is_final = True  # False if the same files could give another listing next time.
        self.failed_commands: dict[str, str] = {}  # With the reasons, so that each runs once.
        self._remote_names: dict[str, set[str]] = {}

    def watch(self, path: AnyPath) -> AnyPath:
        self.watched[str(path)] = None
        return path

    def lines(self, path: AnyPath) -> Iterator[tuple[str, str]]:
        return text_files.read_lines(self.watch(path))

    def exists(self, path: str) -> bool:
        """A file that is missing is watched, in case it turns up."""
        found = self._exists_remotely(path) if SCHEME.match(path) else os.path.exists(path)
        if not found:
            self.watched[path] = None
        return found

    def _exists_remotely(self, url: str) -> bool:
        """One listing answers for a whole folder."""
        path = as_path(url)
        if (folder := str(path.parent)) not in self._remote_names:
            try:
                self._remote_names[folder] = {each.name for each in path.parent.iterdir()}
            except OSError:
                self._remote_names[folder] = set()
        return path.name in self._remote_names[folder]

    def find(self, written: str, folders: Sequence[str]) -> str:
        """The file that a manifest means. If there is none, the likeliest place for it."""
        candidates = _candidates(written, folders)
        first = next(candidates)
        return first if self.exists(first) else next(filter(self.exists, candidates), first)

    def walk(self, top: AnyPath) -> Iterator[tuple[AnyPath, list[str]]]:
        """Each folder with the names of its files, in order. Links are followed, once."""
        pending, seen = [top], set()
        while pending:
            folder = pending.pop()
            if (real := folder.resolve() if isinstance(folder, Path) else folder) not in seen:
                seen.add(real)
                children, files = entries(self.watch(folder))
                yield folder, files
                pending += [folder / name for name in reversed(children)]


class Part(NamedTuple):
    """A subset of a corpus that has an index of its own."""

    name: str
    key: str  # Tells it from every other part.
    utterances: Callable[[Survey], Iterable[Utterance]]


def entries(folder: AnyPath) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files, sorted, without hidden ones."""
    try:
        if isinstance(folder, Path):
            with os.scandir(folder) as listing:
                kinds = {each.name: each.is_dir() for each in listing}
        else:  # Each question is a request, so the likely files are taken on trust.
            kinds = {
                each.name: each.suffix != ".txt" and not is_audio_name(each.name) and each.is_dir()
                for each in folder.iterdir()
            }
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from None
    names = sorted(name for name in kinds if not name.startswith((".", "__MACOSX")))
    return [name for name in names if kinds[name]], [name for name in names if not kinds[name]]


def search_folders(manifest: AnyPath) -> list[str]:
    """Where a relative path may start. Kaldi's start two folders up, from a recipe's root."""
    folder = manifest.parent
    folders = [folder, Path.cwd(), folder.parent, folder.parent.parent]
    if (folder / "clips").is_dir():  # First for Common Voice, so a missing file is named there.
        folders.insert(0 if manifest.suffix == ".tsv" else 1, folder / "clips")
    return list(dict.fromkeys(map(str, folders)))


def _candidates(written: str, folders: Sequence[str]) -> Iterator[str]:
    slashed = os.path.expanduser(written.replace("\\", "/"))
    # macOS stores accents decomposed, and most other tools compose them.
    accented = [unicodedata.normalize(form, slashed) for form in ("NFC", "NFD")]
    spellings = dict.fromkeys([slashed, *accented, written])
    for folder in [""] if slashed.startswith("/") or SCHEME.match(slashed) else folders:
        for spelling in spellings:
            path = posixpath.join(folder, spelling)
            yield str(as_path(path)) if SCHEME.match(path) else path.replace("/./", "/")


def names_for(paths: Iterable[str]) -> dict[str, str]:
    """An id for each file: its stem or, where stems clash, as much of its path as parts them."""
    stems: dict[str, list[str]] = collections.defaultdict(list)
    for path in dict.fromkeys(paths):
        stems[posixpath.splitext(posixpath.basename(path))[0]].append(path)
    names = {}
    for stem, namesakes in stems.items():
        if len(namesakes) == 1:
            names[namesakes[0]] = stem
            continue
        pieces = [path.split("/") for path in namesakes]
        alike = (len(set(level)) == 1 for level in zip(*pieces, strict=False))
        shared = sum(itertools.takewhile(bool, alike))
        rests = ["/".join(each[shared:]).lstrip("/") for each in pieces]
        bare = [posixpath.splitext(rest)[0] for rest in rests]
        names.update(zip(namesakes, bare if len(set(bare)) == len(bare) else rests, strict=True))
    return names
