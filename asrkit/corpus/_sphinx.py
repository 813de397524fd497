"""Sphinx's layout, as in AN4: `etc/*_<split>.fileids` and `.transcription`, audio in `wav/`."""

import os
import re
import shlex
from pathlib import Path, PurePosixPath
from typing import Literal

from asrkit import _files
from asrkit._errors import UserError
from asrkit.corpus._dataset import Dataset, NotPresent
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import Utterance, cached_index
from asrkit.hyperparams import Define


class An4(Dataset):
    """CMU's AN4: letters, numbers and a few commands, 42 minutes to train on."""

    class Params(Dataset.Params):
        split: Literal["train", "test"] = Define("train", "AN4 has no dev split.")

    p: Params

    def _index(self, data_dir: Path) -> Index:
        for root in (data_dir, data_dir / "an4"):
            if lists := sorted(root.glob(f"etc/*_{self.p.split}.fileids")):
                return index_lists(lists)
        raise NotPresent(
            f"the folder {data_dir} has no etc/an4_{self.p.split}.fileids",
            "Point --data_dir at AN4, or fetch it with "
            f"`asrkit download an4 --data_dir={shlex.quote(str(data_dir))}`.",
        )


def find_lists(path: Path) -> list[Path]:
    """The `.fileids` files of a corpus folder, or of the one split that `path` belongs to."""
    if path.suffix in (".fileids", ".transcription"):
        return [path.with_suffix(".fileids")]
    return sorted(path.glob("etc/*.fileids"))


def index_lists(lists: list[Path]) -> Index:
    root = Path(os.path.abspath(lists[0])).parent.parent
    return Index.concatenate(
        [cached_index(root, each.stem, _utterances(root, each)) for each in lists]
    )


def _utterances(root: Path, fileids: Path) -> list[Utterance]:
    transcription = fileids.with_suffix(".transcription")
    texts: dict[str, str] = {}
    for where, line in _files.read_lines(transcription):
        if not (match := re.fullmatch(r"(.*)\(([^()]+)\)", line)):
            raise UserError(f"{where}: expected `TEXT (id)`, but found {line[:80]!r}")
        name, text = PurePosixPath(match[2].strip()).name, re.sub("</?s>", " ", match[1])
        if texts.setdefault(name, text) != text:
            raise UserError(f"{where}: {name} already has another transcript")

    utterances, unlisted = [], dict(texts)
    for _, line in _files.read_lines(fileids):
        stem = PurePosixPath("wav", line.replace("\\", "/"))
        paths = [f"{stem}{suffix}" for suffix in (".wav", ".sph", ".flac")]
        path = next((each for each in paths if os.path.exists(root / each)), paths[0])
        problem = "" if stem.name in texts else f"it has no line in {transcription.name}"
        unlisted.pop(stem.name, None)
        text = texts.get(stem.name, "")
        utterances.append(Utterance(stem.name, path, text, stem.parent.name, problem))
    for name, text in unlisted.items():
        utterances.append(Utterance(name, "", text, problem=f"it has no line in {fileids.name}"))
    if not utterances:
        raise UserError(f"{fileids} lists no utterances")
    return utterances
