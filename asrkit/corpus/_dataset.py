"""The part of a corpus that a recipe trains or scores on."""

import abc
import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit.corpus._index import Index
from asrkit.hyperparams import Configurable


class NotPresent(UserError):
    """The dataset is not under the data folder."""

    def __init__(self, fact: str, remedy: str) -> None:
        super().__init__(f"{fact}. {remedy}")
        self.fact = fact


class Data(NamedTuple):
    """What the command line says about the data. Params are text, so they cannot allow commands."""

    location: str
    allow_commands: bool = False


class Dataset(Configurable):
    """Finds utterances under the data folder, and never writes there."""

    def __init__(self, p: Configurable.Params) -> None:
        self.p = p

    @abc.abstractmethod
    def build_index(self, data: Data) -> Index:
        """Raises NotPresent if there is nothing to index."""


def hold_out(corpus: Index, share: float, by_speaker: bool) -> tuple[Index, Index]:
    """Splits off at least one speaker, or utterance. Names alone decide which, and no seed.

    Bad rows stay on the training side, where they are listed. Without two named speakers, it is
    utterances that are held out.
    """
    rows = corpus.rows_except(corpus.bad_rows())
    if len(rows) < 2:
        raise UserError("there is no Dev set, and too few utterances to hold any out. Add more.")
    parts = [rows]
    if corpus.weights.any():  # Each corpus of a mixture gives its share, so none vanishes.
        codes = corpus.take(rows).subsets.coded()[1]
        parts = [rows[codes == code] for code in range(codes.max() + 1)]
    held = np.concatenate([part[_held(corpus.take(part), share, by_speaker)] for part in parts])
    return corpus.take(corpus.rows_except(held)), corpus.take(held)


def _held(corpus: Index, share: float, by_speaker: bool) -> NDArray[np.int64]:
    names, codes = corpus.speakers.coded()
    speakers = sorted(np.flatnonzero(list(map(bool, names))), key=lambda code: _rank(names[code]))
    if by_speaker and len(speakers) > 1:
        return np.flatnonzero(np.isin(codes, _first(np.array(speakers), share)))
    scattered = corpus.hashes * np.uint32(2654435761)  # The CRCs of similar ids are regular.
    return np.sort(_first(np.argsort(scattered, kind="stable"), share))


def _rank(name: str) -> bytes:
    return hashlib.sha256(ascii(name).encode()).digest()


def _first(items: NDArray[np.int64], share: float) -> NDArray[np.int64]:
    return items[: min(max(round(share * len(items)), 1), len(items) - 1)]
