"""A stored model as Params, assets and named weights, whatever its format."""

import abc
from collections.abc import Iterator
from typing import Any

from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._base.resources import require_memory
from asrkit._store import multi_task
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model, count_parameters
from asrkit._store.restoring import restore, value_of
from asrkit.core import Assets, RunParams
from asrkit.core._weights import UndrawnWeights

Weights = Iterator[tuple[str, NDArray[Any]]]


class NoVocabulary(UserError):
    """The source has an encoder alone, and so no tokens."""


class Source(abc.ABC):
    """A logdir, a bundle or a Hugging Face checkpoint."""

    name: str  # For messages.

    @abc.abstractmethod
    def params(self) -> RunParams: ...

    @abc.abstractmethod
    def assets(self) -> Assets: ...

    @abc.abstractmethod
    def weights(self) -> Weights:
        """Yields the weights under the names that a task gives them, perhaps reading as it goes."""

    def model(self, p: RunParams) -> Model:
        """Builds the model and loads it. `p` is `params()`, perhaps with another search."""
        with UndrawnWeights() as undrawn:
            model = Model.of(p, self.assets(), self.name, for_inference=True)
        self.require_room(4 * count_parameters(model.weights))
        undrawn.draw_all_but(model.weights.values())
        restore(model.weights, self.weights(), self.name)
        return model

    def require_room(self, size: int) -> None:
        """Raises a RunError unless there is memory for weights of this many bytes."""
        require_memory(size, self.name)


class BestCheckpoint(Source):
    """A logdir's best checkpoint on Dev, else its newest. If that is damaged, another is used."""

    def __init__(self, logdir: Logdir, step: int | None = None) -> None:
        """`step` chooses a checkpoint instead, for which no other stands in."""
        self._logdir, self._is_chosen = logdir, step is not None
        self._step = logdir.best_step() if step is None else step
        self.name = str(logdir.control)

    def params(self) -> RunParams:
        return self._logdir.params(for_inference=True)

    def assets(self) -> Assets:
        return self._logdir.assets()

    def weights(self) -> Weights:
        checkpoints = self._logdir.checkpoints
        if self._is_chosen:
            step, weights = self._step, checkpoints.final_weights(self._step)
        else:
            step, weights = checkpoints.first_intact(self._step, checkpoints.final_weights)
        self.name = checkpoints.prefix(step)
        return iter(weights.items())


class OneTask(Source):
    """One task of a model that has several, as a model of its own."""

    def __init__(self, whole: Source, task_name: str) -> None:
        self._whole, self._task_name = whole, task_name
        self.name = f"the task {task_name} of {whole.name}"

    def params(self) -> RunParams:
        return multi_task.params_of_task(self._whole.params(), self._task_name)

    def assets(self) -> Assets:
        return multi_task.assets_of_task(self._whole.assets(), self._task_name)

    def weights(self) -> Weights:
        model = self._whole.model(self._whole.params()).of_task(self._task_name)
        return ((name, value_of(each)) for name, each in model.weights.items())
