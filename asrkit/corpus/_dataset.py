"""The part of a corpus that a recipe trains or scores on."""

import abc
import hashlib
from pathlib import Path

import numpy as np

from asrkit._errors import UserError
from asrkit.corpus._index import Index
from asrkit.hyperparams import Configurable


class NotPresent(UserError):
    """The dataset is not under the data folder."""

    def __init__(self, fact: str, remedy: str) -> None:
        super().__init__(f"{fact}. {remedy}")
        self.fact = fact


class Dataset(Configurable):
    """Finds utterances under the data folder, and never writes there."""

    def __init__(self, p: Configurable.Params) -> None:
        self.p = p

    @abc.abstractmethod
    def _index(self, data_dir: Path) -> Index:
        """Raises NotPresent if there is nothing to index."""


def hold_out_speakers(corpus: Index, fraction: float) -> tuple[Index, Index]:
    """Splits off at least one speaker. The choice depends on their names alone, not on a seed."""
    speakers = sorted(
        set(corpus.speakers), key=lambda name: hashlib.sha256(ascii(name).encode()).digest()
    )
    if len(speakers) < 2:
        raise UserError(
            "there is no Dev set, and the training set has only one speaker, so none can be held "
            "out. Add a Dev set or more speakers."
        )
    held_out = set(speakers[: np.clip(round(fraction * len(speakers)), 1, len(speakers) - 1)])
    is_held_out = np.array([speaker in held_out for speaker in corpus.speakers])
    return corpus.take(np.flatnonzero(~is_held_out)), corpus.take(np.flatnonzero(is_held_out))
