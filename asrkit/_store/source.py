"""A stored model as Params, assets and named weights, whatever its format."""

import abc
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from asrkit._base.errors import RunError, UserError
from asrkit._base.file_io import AnyPath, absolute, as_path
from asrkit._base.resources import require_memory
from asrkit._store import multi_task
from asrkit._store.base_pin import BasePin, with_checksums
from asrkit._store.checkpoints import BASE
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model, count_parameters
from asrkit._store.origin import Origin
from asrkit._store.restoring import restore, value_of
from asrkit._store.results import Result, before_and_after
from asrkit.core import Assets, RunParams
from asrkit.core._lora import factor_names, matrix_of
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

    def location(self) -> str:
        """Returns a name that finds the same weights from any folder, once they have been read."""
        return str(absolute(as_path(self.name)))

    def hub_revision(self) -> str | None:
        """Returns NAME@COMMIT, for a model that comes from Hugging Face by its name."""
        return None

    def origin(self) -> Origin | None:
        """Returns the Hugging Face model that these weights are, or were trained from."""
        return Origin.among(self.assets())

    def logdir(self) -> Logdir | None:
        """Returns the run that these weights are in, if they are in one."""
        return None

    def results(self) -> list[Result]:
        """Returns a run's scores of these weights, once they have been read."""
        return []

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


Finder = Callable[[str], Source]
"""Opens a model by its name. It is `find_source`, which lies above this package."""


def base_weights(pin: BasePin, find: Finder) -> Weights:
    """Yields the weights that a run's checkpoints leave out, and checks that they are the same."""
    waiting = dict(pin.checksums)
    try:
        source = find(pin.location)
        is_trusted = pin.hub_revision is not None and source.hub_revision() == pin.hub_revision
        if isinstance(source, BestCheckpoint) and source.has_pin_at(pin.file):
            raise UserError("that is this run itself")
        wanted = (each for each in source.weights() if each[0] in pin.checksums)
        for name, value, checksum in with_checksums(wanted, not is_trusted):
            if not is_trusted and checksum != waiting[name]:
                raise _Changed(f"its {name} has other values")
            del waiting[name]
            yield name, value
        for name in waiting:
            raise _Changed(f"it has no {name}")
    except _Changed as change:
        raise pin.fault(f"has changed since the run began: {change}") from None
    except (UserError, RunError) as error:
        raise pin.fault(f"cannot be loaded: {error}") from None


class _Changed(Exception):
    """A base model is not the one that was pinned."""


def _merged(base: Weights, changes: Mapping[str, Any], scale: float) -> Weights:
    """Yields a whole model: the base with `scale` A B added to its matrices, and the rest."""
    for name, value in base:
        a, b = map(changes.get, factor_names(name))
        if a is not None and b is not None and b.any():
            value += a @ (scale * b)
        yield name, value
    yield from (each for each in changes.items() if each[0] != BASE and not matrix_of(each[0]))


class BestCheckpoint(Source):
    """A logdir's best checkpoint on Dev, else its newest. If that is damaged, another is used."""

    def __init__(
        self, logdir: Logdir, find: Finder, step: int | None = None, or_another: bool = False
    ) -> None:
        """`step` chooses a checkpoint instead, for which no other stands in unless `or_another`."""
        self._logdir, self._find = logdir, find
        self._is_chosen = step is not None and not or_another
        self.step = logdir.best_step() if step is None else step
        self.name = str(logdir.control)

    def results(self) -> list[Result]:
        return before_and_after(self._logdir.path, self.step)

    def logdir(self) -> Logdir:
        return self._logdir

    def has_pin_at(self, file: AnyPath) -> bool:
        return absolute(self._logdir.checkpoints.base_file) == absolute(file)

    def params(self) -> RunParams:
        return self._logdir.params(for_inference=True)

    def assets(self) -> Assets:
        return self._logdir.assets()

    def weights(self) -> Weights:
        checkpoints, read = self._logdir.checkpoints, self._logdir.checkpoints.final_weights
        if self._is_chosen:
            saved = read(self.step)
        else:
            self.step, saved = checkpoints.first_intact(self.step, read)
        self.name = checkpoints.prefix(self.step)
        if BASE not in saved:
            return iter(saved.items())
        pin = BasePin.read(checkpoints.base_file)
        if saved[BASE] != pin.checksum():
            raise UserError(f"{self.name} holds changes to another base than that in {pin.file}")
        return _merged(base_weights(pin, self._find), saved, pin.lora_scale)


class OneTask(Source):
    """One task of a model that has several, as a model of its own."""

    def __init__(self, whole: Source, task_name: str) -> None:
        self._whole, self._task_name = whole, task_name
        self.name = f"the task {task_name} of {whole.name}"

    def params(self) -> RunParams:
        return multi_task.params_of_task(self._whole.params(), self._task_name)

    def assets(self) -> Assets:
        return multi_task.assets_of_task(self._whole.assets(), self._task_name)

    def origin(self) -> Origin | None:
        return self._whole.origin()

    def logdir(self) -> Logdir | None:
        return self._whole.logdir()

    def weights(self) -> Weights:
        model = self._whole.model(self._whole.params()).of_task(self._task_name)
        return ((name, value_of(each)) for name, each in model.weights.items())
