"""A run's results as plain data. Nothing here imports TensorFlow until a method needs it."""

import os
from typing import TYPE_CHECKING, Any

from asrkit._base import tf_import
from asrkit._base.errors import UserError, suggest
from asrkit._base.file_io import as_path
from asrkit.runner.config._jobs import DATASETS, ScoringJob

if TYPE_CHECKING:
    from asrkit.core import RunParams
    from asrkit.inference import Recognizer


class Run:
    """A logdir's Params, metrics and scores. `asrkit.train` returns one, and any logdir opens.

    Everything is read from the files when it is asked for, so it follows a run that is going on.
    """

    def __init__(self, logdir: str | os.PathLike[str]) -> None:
        tf_import.import_quietly()
        from asrkit._store.logdir import Logdir

        self._logdir = Logdir(as_path(logdir))
        if not self._logdir.params_file.exists():
            raise UserError(f"there is no run in {logdir}")

    def __repr__(self) -> str:
        return f"asrkit.Run({self.logdir!r})"

    @property
    def logdir(self) -> str:
        return str(self._logdir.path)

    @property
    def params(self) -> "RunParams":
        """A copy of the whole tree of Params."""
        return self._logdir.params()

    @property
    def step(self) -> int:
        """The step of the newest checkpoint."""
        return self._logdir.newest_step()

    @property
    def best_step(self) -> int:
        """The step of the checkpoint that is best on Dev, which `load` uses."""
        return self._logdir.best_step()

    def metrics(self) -> list[dict[str, float]]:
        """Returns the training summaries in order, each with `step`, `loss` and so on."""
        from asrkit.runner.monitor._summaries import read_metrics

        return read_metrics(self._logdir.metrics_file)

    def scores(
        self, dataset: str = "dev", model_task_name: str | None = None
    ) -> dict[int, dict[str, float]]:
        """Returns the evaler's and the decoder's measures of a dataset, by step."""
        from asrkit._store.scores import Scores
        from asrkit.runner.score._measures import headline

        if dataset not in (known := (*DATASETS, "guard")):
            raise UserError(f"there is no dataset {dataset!r}. {suggest(dataset, known)}")
        task_name = (
            model_task_name and headline(self._logdir.params(True), model_task_name).job.task_name
        )
        found: dict[int, dict[str, float]] = {}
        for kind in ("evaler", "decoder"):
            folder = ScoringJob(kind, dataset, task_name=task_name).folder
            for step, values in Scores(self._logdir.path / folder).by_step().items():
                found[step] = found.get(step, {}) | values
        return dict(sorted(found.items()))

    def load(self, **options: Any) -> "Recognizer":
        """Loads the best checkpoint, with the options of `asrkit.load`."""
        from asrkit.inference import Recognizer

        return Recognizer(self.logdir, **options)
