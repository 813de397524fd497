"""A user's own corpus in any known format, and mixtures of such corpora."""

import logging
from typing import Literal

import numpy as np

from asrkit._base.errors import UserError
from asrkit.corpus import _detect
from asrkit.corpus._dataset import DataOptions, Dataset, NotPresent, index_of
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import index_parts
from asrkit.corpus._listing import Part
from asrkit.corpus._report import text_column_hint
from asrkit.corpus._strings import Strings
from asrkit.hyperparams import Define

_log = logging.getLogger(__name__)


class Corpus(Dataset):
    """The corpus at a path, in any known format. File and folder names give the splits."""

    class Params(Dataset.Params):
        path: str | None = Define(None, "The folder or manifest to read. None means --data_dir.")
        split: Literal["train", "dev", "test"] = Define(
            "train", "The split to read, if the path holds several."
        )
        text_column: str | None = Define(
            None,
            "An extra column of the manifest, such as `language`, to use as the text. "
            "None means the transcript.",
        )

    p: Params

    def build_index(self, data: DataOptions) -> Index:
        location, split = self.p.path or data.location, self.p.split
        if not self.p.path and not _detect.exists(location):
            raise NotPresent(
                f"there is no file or folder {location}",
                "Point --data_dir at your corpus: a folder or a manifest.",
            )
        try:
            parts = _detect.find_parts(location, needs_columns=self.p.text_column is not None)
        except UserError as error:
            if self.p.path or split == "train":
                raise
            # The training set is elsewhere, or this would have stopped the run already.
            raise NotPresent(f"--data_dir is no corpus ({error})", f"Set {split}.path.") from None
        if wanted := self._choose(parts):
            index = index_parts(wanted, data.allow_commands)
            if self.p.text_column is None:
                if hint := text_column_hint(index):
                    _log.info("%s", hint)
                return index
            return index.with_texts(text or None for text in index.extra(self.p.text_column))
        fact = f"{location} has no {split} set, only {', '.join(part.name for part in parts)}"
        key = "train.data" if split == "train" else split
        remedy = f"Set {key}.path to the folder or the manifest that you mean."
        raise UserError(f"{fact}. {remedy}") if self.p.path else NotPresent(fact, remedy)

    def _choose(self, parts: list[Part]) -> list[Part]:
        """Returns the parts that make up this split.

        A part whose name tells no split serves if `path` names it, or else only for training.
        """
        takes_unnamed = self.p.path is not None or self.p.split == "train"
        if len(parts) == 1:
            return parts if takes_unnamed else []
        named = [part for part in parts if _detect.split_of(part.name) == self.p.split]
        return named or [
            part for part in parts if takes_unnamed and not _detect.split_of(part.name)
        ]


class Mixture(Dataset):
    """Several corpora. Each step draws its batch from one, as often as its weight says."""

    class Params(Dataset.Params):
        weights: dict[str, float] = Define(
            {}, "Each corpus's path, or its name in `datasets`, and its share of the steps."
        )
        datasets: dict[str, Dataset.Params] = Define(
            {}, "Datasets of any class, each under a name that `weights` uses in place of a path."
        )

    p: Params

    def build_index(self, data: DataOptions) -> Index:
        if not self.p.weights or not all(1e-6 <= w <= 1e6 for w in self.p.weights.values()):
            raise UserError(
                "a Mixture's weights must be paths with positive numbers, such as "
                f"{{'calls.json': 3, 'books': 1}}, but are {dict(self.p.weights)}"
            )
        if unweighted := sorted(self.p.datasets.keys() - self.p.weights.keys()):
            raise UserError(f"a Mixture's dataset {unweighted[0]} needs an entry in its weights")
        parts = []
        for name, weight in sorted(self.p.weights.items()):  # The order in params.txt.
            index = self._index_of_part(name, data)
            names = Strings.of([name]).take(np.zeros(len(index), np.int64))
            parts.append(index.replace(subsets=names, weights=np.full(len(index), weight, "f4")))
        return Index.concatenate(parts)

    def _index_of_part(self, name: str, data: DataOptions) -> Index:
        try:
            index = index_of(self.p.datasets.get(name, Corpus.Params(path=name)), data)
        except NotPresent as error:  # A run must not drop a whole Dev set for lack of one part.
            raise UserError(f"a Mixture lacks its dataset {name}: {error}") from None
        if index.weights.any():
            raise UserError(f"{name} is a Mixture within a Mixture. List its parts in the outer.")
        return index
