"""The public corpora that have recipes, as they are downloaded or as `asrkit pack` writes them."""

import fnmatch
import shlex
from typing import Literal

from asrkit._base.errors import UserError
from asrkit._base.file_io import absolute, as_path
from asrkit.corpus._dataset import Data, Dataset, NotPresent
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import index_parts
from asrkit.corpus._readers import fsdd, librispeech, packed, sphinx
from asrkit.hyperparams import Define


class LibriSpeech(Dataset):
    """Subsets of LibriSpeech, or of any corpus that is laid out like it."""

    class Params(Dataset.Params):
        subsets: tuple[str, ...] = Define(
            ("train-*",), "Names of subset folders. One with a * takes whichever are present."
        )

    p: Params

    def build_index(self, data: Data) -> Index:
        folder = absolute(as_path(data.location))
        present = {part.name: part for part in packed.find(folder) or librispeech.subsets(folder)}
        for name in self.p.subsets:
            if "*" not in name and present and name not in present:
                raise UserError(
                    f"the folder {data.location} has no subset {name}. "
                    f"It has: {', '.join(present)}."
                )
        wanted = [
            part
            for name, part in present.items()
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in self.p.subsets)
        ]
        if not wanted:
            patterns = " or ".join(self.p.subsets)
            others = f", only {', '.join(present)}" if present else ""
            raise NotPresent(
                f"the folder {data.location} has no LibriSpeech subset {patterns}{others}",
                f"Point --data_dir at the corpus, or fetch it with `asrkit download librispeech "
                f"--data_dir={shlex.quote(data.location)}` (60 GB; mini-librispeech is 0.5 GB).",
            )
        return index_parts(wanted)


class An4(Dataset):
    """CMU's AN4: letters, numbers and a few commands, 42 minutes to train on."""

    class Params(Dataset.Params):
        split: Literal["train", "test"] = Define("train", "AN4 has no dev split.")

    p: Params

    def build_index(self, data: Data) -> Index:
        folder = absolute(as_path(data.location))
        parts = packed.find(folder) or sphinx.find(folder) or sphinx.find(folder / "an4")
        if wanted := [part for part in parts if part.name.endswith(f"_{self.p.split}")]:
            return index_parts(wanted)
        raise NotPresent(
            f"the folder {data.location} has no etc/an4_{self.p.split}.fileids",
            "Point --data_dir at AN4, or fetch it with "
            f"`asrkit download an4 --data_dir={shlex.quote(data.location)}`.",
        )


class Fsdd(Dataset):
    """The Free Spoken Digit Dataset, with its official split. The labels are `0` to `9`."""

    class Params(Dataset.Params):
        split: Literal["train", "test"] = Define("train", "It has no dev split.")

    p: Params

    def build_index(self, data: Data) -> Index:
        top = absolute(as_path(data.location))
        for folder in (top / "fsdd/recordings", top / "recordings", top):
            if parts := fsdd.find(folder, self.p.split):
                return index_parts(parts)
        raise NotPresent(
            f"the folder {data.location} has no recordings/0_george_0.wav or the like",
            "Point --data_dir at FSDD, or fetch it with "
            f"`asrkit download fsdd --data_dir={shlex.quote(data.location)}`.",
        )
