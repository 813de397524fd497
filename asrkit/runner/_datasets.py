"""A run's Train, Dev and Test sets, indexed when they are first needed."""

import functools
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from asrkit import _files
from asrkit._errors import UserError
from asrkit.core._recipe import RunParams
from asrkit.corpus._dataset import NotPresent, hold_out_speakers
from asrkit.corpus._index import Index

_log = logging.getLogger(__name__)

_NAMED_IN_LOG = 3


class Datasets:
    def __init__(self, p: RunParams, data_dir: Path) -> None:
        self._p, self._data_dir = p, data_dir
        self._announced: set[str] = set()

    def get(self, name: str) -> Index:
        """Raises NotPresent if the data folder lacks the set."""
        index = getattr(self, f"_{name}")
        if name not in self._announced:
            self._announced.add(name)
            _log.info("%s: %s", name.title(), index.summary())
        return index

    @property
    def _train(self) -> Index:
        return self._held_out[0] if self._own_dev is None else self._all_training

    @property
    def _dev(self) -> Index:
        return self._held_out[1] if self._own_dev is None else self._own_dev

    @functools.cached_property
    def _test(self) -> Index:
        if self._p.test is None:
            raise NotPresent(f"{self._p.model} has no Test set", "Give its recipe a Test method.")
        return self._p.test.Instantiate()._index(self._data_dir)

    @functools.cached_property
    def _all_training(self) -> Index:
        return self._p.train.data.Instantiate()._index(self._data_dir)

    @functools.cached_property
    def _own_dev(self) -> Index | None:
        if self._p.dev is None:
            return None
        try:
            return self._p.dev.Instantiate()._index(self._data_dir)
        except NotPresent:
            return None

    @functools.cached_property
    def _held_out(self) -> tuple[Index, Index]:
        train, dev = hold_out_speakers(self._all_training, self._p.train.held_out_speakers)
        speakers = sorted(set(dev.speakers))
        _log.info(
            "There is no Dev set, so speakers are held out of the %.2f hours for training: %s",
            self._all_training.seconds.sum() / 3600,
            ", ".join(speakers) if len(speakers) <= 10 else f"{len(speakers)} of them",
        )
        return train, dev


def usable_rows(corpus: Index, reasons: Mapping[int, str]) -> np.ndarray:
    return np.delete(np.arange(len(corpus)), list(reasons))


def report_unusable(corpus: Index, reasons: Mapping[int, str], fate: str, file: Path) -> None:
    """Names a few in the log, and all of them in `file`."""
    if not reasons:
        file.unlink(missing_ok=True)
        return
    lines = [f"{corpus.ids[row]}: {reason}\n" for row, reason in reasons.items()]
    _files.write_text(file, "".join(lines))
    examples = "".join("  " + line for line in lines[:_NAMED_IN_LOG])
    _log.warning(
        "%d of %d utterances %s. They are listed in %s:\n%s",
        *(len(reasons), len(corpus), fate, file, examples.rstrip()),
    )


def require_some(corpus: Index, reasons: Mapping[int, str], purpose: str) -> None:
    if len(reasons) == len(corpus):
        first = f" The first is {corpus.ids[0]}: {reasons[0]}" if reasons else ""
        raise UserError(f"none of the {len(corpus)} utterances can be used {purpose}.{first}")
