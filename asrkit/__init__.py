"""asrkit: train speech recognisers on TensorFlow, from typed recipes."""

import importlib.util
import os
from typing import TYPE_CHECKING, Any

from asrkit._base import forks
from asrkit._base.errors import RunError, UserError

if TYPE_CHECKING:
    from asrkit.inference import Recognizer
    from asrkit.runner._launch import train
    from asrkit.runner._run import Run

__all__ = ["Run", "RunError", "UserError", "load", "train"]
__version__ = "0.1.0"

if importlib.util.find_spec("asrkit.params") is None:
    raise ImportError(
        f"{os.path.dirname(__file__)} is asrkit's source, which is not installed here. Leave the "
        "checkout's folder to use an installed asrkit, or run `make install` and use .venv."
    )

forks.watch()


def load(model: str | os.PathLike[str] | None = None, **search: Any) -> "Recognizer":
    """Loads a logdir's best checkpoint, an export, or a Hugging Face name or folder.

    With no model, it is the default one of docs/pretrained.md. `search` has settings such as
    `beam_size`, `lm` and `hotwords`, `device`, and `model_task_name` for a model with several
    tasks. See docs/decoding.md.
    """
    from asrkit._pretrained.preloading import preloading

    with preloading(model):
        from asrkit.inference import Recognizer  # Late, so that `import asrkit` stays quick.

        return Recognizer(model, **search)


if not TYPE_CHECKING:  # Hidden, so that mypy reports a misspelt name.

    def __getattr__(name: str) -> Any:
        """Imports the runner only when it is needed, so that `import asrkit` stays quick."""
        if (module := {"train": "_launch", "Run": "_run"}.get(name)) is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"asrkit.runner.{module}"), name)
