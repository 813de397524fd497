"""A run's Train, Dev and Test sets, indexed when they are first needed."""

import functools
import logging

from asrkit.core._recipe import RunParams
from asrkit.corpus._dataset import Data, NotPresent, hold_out
from asrkit.corpus._index import Index
from asrkit.runner.config import _skipped

_log = logging.getLogger(__name__)


class Datasets:
    def __init__(self, p: RunParams, data: Data) -> None:
        self._p, self._data = p, data
        self._announced: set[str] = set()

    def get(self, name: str) -> Index:
        """Raises NotPresent if the data folder lacks the set."""
        index = getattr(self, f"_{name}")
        if name not in self._announced:
            self._announced.add(name)
            _skipped.require_some(index, index.known_problems(), f"in {name.title()}")
            _log.info("%s: %s", name.title(), index.summary())
        return index

    @property
    def _train(self) -> Index:
        return self._held_out[0] if self._own_dev is None else self.all_training

    @property
    def _dev(self) -> Index:
        return self._held_out[1] if self._own_dev is None else self._own_dev

    @functools.cached_property
    def _test(self) -> Index:
        if self._p.test is None:
            raise NotPresent(f"{self._p.model} has no Test set", "Give its recipe a Test method.")
        return self._p.test.Instantiate().build_index(self._data)

    @functools.cached_property
    def all_training(self) -> Index:
        corpus = self._p.train.data.Instantiate().build_index(self._data)
        _skipped.require_few_bad_rows(corpus, self._p.train.max_skipped)
        return corpus

    @functools.cached_property
    def _own_dev(self) -> Index | None:
        if self._p.dev is None:
            return None
        try:
            return self._p.dev.Instantiate().build_index(self._data)
        except NotPresent:
            return None

    @functools.cached_property
    def _held_out(self) -> tuple[Index, Index]:
        p = self._p.train
        train, dev = hold_out(self.all_training, p.hold_out_share, p.hold_out == "speakers")
        speakers = sorted(dev.speakers.coded()[0])
        what, which = "speakers", ", ".join(speakers) if len(speakers) <= 10 else len(speakers)
        others = train.take(train.rows_except(train.bad_rows())).speakers.coded()[0]
        if p.hold_out == "utterances" or not set(speakers).isdisjoint(others):
            what, which = "utterances", len(dev)
        _log.info(
            "There is no Dev set, so %s are held out of the %.2f hours for training: %s",
            *(what, self.all_training.seconds.sum() / 3600, which),
        )
        return train, dev
