"""A trained model, wherever it is stored."""

import abc
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._store.checkpoints import restore
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit.core import Assets
from asrkit.core._recipe import RunParams

Weights = Iterator[tuple[str, NDArray[Any]]]


class NoVocabulary(UserError):
    """The source is an encoder alone."""


class Source(abc.ABC):
    name: str

    @abc.abstractmethod
    def params(self) -> RunParams: ...

    @abc.abstractmethod
    def assets(self) -> Assets: ...

    @abc.abstractmethod
    def weights(self) -> Weights:
        """By the names that a task gives them. They may be read one at a time."""

    def model(self, p: RunParams) -> Model:
        """`p` is `params()`, perhaps with another search."""
        model = Model.of(p, self.assets(), self.name)
        restore(model.weights, self.weights(), self.name)
        return model


class BestCheckpoint(Source):
    """A logdir's best on Dev, else its newest. A damaged one gives way to a whole one."""

    def __init__(self, logdir: Logdir) -> None:
        self._logdir, self._step = logdir, logdir.best_step()
        self.name = str(logdir.control)

    def params(self) -> RunParams:
        return self._logdir.params()

    def assets(self) -> Assets:
        return self._logdir.assets()

    def weights(self) -> Weights:
        checkpoints = self._logdir.checkpoints
        step, weights = checkpoints.first_whole(self._step, checkpoints.final_weights)
        self.name = checkpoints.prefix(step)
        return iter(weights.items())
