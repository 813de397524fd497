"""The model into which evalers and decoders load a run's checkpoints."""

import functools

from asrkit._pretrained.find import find_source
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit._store.restoring import release, restore
from asrkit._store.source import BestCheckpoint
from asrkit.core import RunParams
from asrkit.core._weights import UndrawnWeights
from asrkit.runner.train._base_weights import borrow


class CheckpointModel:
    """A model apart from the trainer's, so that scores come from what a checkpoint holds."""

    def __init__(self, p: RunParams, logdir: Logdir) -> None:
        self._p, self._logdir = p, logdir
        self._step: int | None = None

    @functools.cached_property
    def model(self) -> Model:
        """The model. It has no weights before `load`, and may lose them when training goes on."""
        with UndrawnWeights() as undrawn:
            model = Model.of(self._p, self._logdir.assets(), self._logdir.control)
        undrawn.draw_all_but(model.weights.values())
        return model

    def load(self, step: int, or_another: bool = False) -> int:
        """Loads a checkpoint, and returns its step. `or_another` falls back from a damaged one."""
        if self._step != step:
            source = BestCheckpoint(self._logdir, find_source, step, or_another)
            weights, self._step = source.weights(), None
            borrow(self._release)
            restore(self.model.weights, weights, source.name)
            self._step = source.step
            return source.step
        return step

    def _release(self) -> None:
        release(self.model.weights.values())
        self._step = None
