"""The public corpora that have recipes, as they are downloaded or as `asrkit pack` writes them."""

import fnmatch
import re
import shlex
from collections.abc import Iterator
from typing import Literal

from asrkit._base.errors import UserError
from asrkit.corpus._dataset import DataOptions, Dataset, NotPresent
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import index_parts
from asrkit.corpus._listed_dataset import ListedDataset, Utterance
from asrkit.corpus._readers import librispeech, packed, sphinx
from asrkit.hyperparams import Define

_FSDD_NAME = re.compile(r"(?P<id>(?P<digit>\d)_(?P<speaker>\w+)_(?P<take>\d+))\.wav")


class LibriSpeech(Dataset):
    """Subsets of LibriSpeech, or of any corpus that is laid out like it."""

    class Params(Dataset.Params):
        subsets: tuple[str, ...] = Define(
            ("train-*",), "The subset folders to read. A name with a `*` matches those present."
        )

    p: Params

    def build_index(self, data: DataOptions) -> Index:
        parts = packed.find(data.path) or librispeech.subsets(data.path)
        present = {part.name: part for part in parts}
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
        split: Literal["train", "test"] = Define(
            "train", "The split to read. AN4 has no dev split."
        )

    p: Params

    def build_index(self, data: DataOptions) -> Index:
        parts = packed.find(data.path) or sphinx.find(data.path) or sphinx.find(data.path / "an4")
        if wanted := [part for part in parts if part.name.endswith(f"_{self.p.split}")]:
            return index_parts(wanted)
        raise NotPresent(
            f"the folder {data.location} has no etc/an4_{self.p.split}.fileids",
            "Point --data_dir at AN4, or fetch it with "
            f"`asrkit download an4 --data_dir={shlex.quote(data.location)}`.",
        )


class Fsdd(ListedDataset):
    """The Free Spoken Digit Dataset, with its official split. The labels are `0` to `9`."""

    class Params(ListedDataset.Params):
        split: Literal["train", "test"] = Define(
            "train", "The split to read. FSDD has no dev split."
        )

    p: Params

    def list_utterances(self, data: DataOptions) -> Iterator[Utterance]:
        for folder in (data.path / "fsdd/recordings", data.path / "recordings", data.path):
            names = (_FSDD_NAME.fullmatch(path.name) for path in folder.glob("*.wav"))
            if recordings := [name for name in names if name]:
                break
        else:
            raise NotPresent(
                f"the folder {data.location} has no recordings/0_george_0.wav or the like",
                "Point --data_dir at FSDD, or fetch it with "
                f"`asrkit download fsdd --data_dir={shlex.quote(data.location)}`.",
            )
        for name in recordings:
            if (int(name["take"]) < 5) == (self.p.split == "test"):
                yield Utterance(
                    name["id"],
                    folder / name[0],
                    name["digit"],
                    speaker=name["speaker"],
                    subset=f"fsdd_{self.p.split}",
                )
