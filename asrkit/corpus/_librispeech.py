"""LibriSpeech's layout: `<subset>/<speaker>/<chapter>/<id>.flac` beside a `.trans.txt`."""

import fnmatch
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from asrkit import _files
from asrkit._errors import UserError
from asrkit.corpus._dataset import Dataset, NotPresent
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import Utterance, cached_index
from asrkit.hyperparams import Define

_TRANSCRIPTS = "*.trans.txt"


class LibriSpeech(Dataset):
    """Subsets of LibriSpeech, or of any corpus that is laid out like it."""

    class Params(Dataset.Params):
        subsets: tuple[str, ...] = Define(
            ("train-*",), "Names of subset folders. One with a * takes whichever are present."
        )

    p: Params

    def _index(self, data_dir: Path) -> Index:
        present = find_subsets(data_dir)
        for name in self.p.subsets:
            if "*" not in name and present and name not in present:
                raise UserError(
                    f"the folder {data_dir} has no subset {name}. It has: {', '.join(present)}."
                )
        wanted = [
            folder
            for name, folder in present.items()
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in self.p.subsets)
        ]
        if not wanted:
            patterns = " or ".join(self.p.subsets)
            others = f", only {', '.join(present)}" if present else ""
            raise NotPresent(
                f"the folder {data_dir} has no LibriSpeech subset {patterns}{others}",
                f"Point --data_dir at the corpus, or fetch it with `asrkit download librispeech "
                f"--data_dir={shlex.quote(str(data_dir))}` (60 GB; mini-librispeech is 0.5 GB).",
            )
        return index_folders(wanted)


def find_subsets(folder: Path) -> dict[str, Path]:
    """The subsets in `folder`, which may be one itself, LibriSpeech, or LibriSpeech's parent."""
    folder = Path(os.path.abspath(folder))
    if any(folder.glob(f"*/*/{_TRANSCRIPTS}")):
        return {folder.name: folder}
    for root in (folder / "LibriSpeech", folder):
        subsets = {
            each.name: each
            for each in sorted(root.glob("*"))
            if any(each.glob(f"*/*/{_TRANSCRIPTS}"))
        }
        if subsets:
            return subsets
    return {}


def find_folders(folder: Path) -> list[Path]:
    """As `find_subsets`, but a speaker's or a chapter's folder will do too."""
    if any(folder.glob(_TRANSCRIPTS)) or any(folder.glob(f"*/{_TRANSCRIPTS}")):
        return [Path(os.path.abspath(folder))]
    return list(find_subsets(folder).values())


def index_folders(folders: list[Path]) -> Index:
    """Indexes folders that have the same parent."""
    return Index.concatenate(
        [cached_index(each.parent, each.name, list(_utterances(each))) for each in folders]
    )


def _utterances(subset: Path) -> Iterator[Utterance]:
    def refuse(error: OSError) -> None:
        raise UserError(f"cannot read {error.filename}: {error.strerror}")

    for folder, children, files in os.walk(subset, onerror=refuse, followlinks=True):
        relative = Path(folder).relative_to(subset.parent)
        children[:] = sorted(children) if len(relative.parts) < 3 else []
        files = sorted(name for name in files if not name.startswith("."))
        audio = {name[: -len(".wav")]: name for name in files if name.endswith(".wav")}
        audio |= {name[: -len(".flac")]: name for name in files if name.endswith(".flac")}
        speaker, untranscribed = Path(folder).parent.name, dict(audio)
        for transcripts in fnmatch.filter(files, _TRANSCRIPTS):
            for _, line in _files.read_lines(Path(folder, transcripts)):
                name, *words = line.split()
                untranscribed.pop(name, None)
                path = f"{relative}/{audio.get(name, name + '.flac')}"
                yield Utterance(name, path, " ".join(words), speaker)
        for name, file in untranscribed.items():
            problem = f"{folder}/{file} has no transcript"
            yield Utterance(name, f"{relative}/{file}", "", speaker, problem)
