"""asrkit: train speech recognisers on TensorFlow, from typed recipes."""

import os
from typing import TYPE_CHECKING

from asrkit._errors import RunError, UserError

if TYPE_CHECKING:
    from asrkit.inference import Recognizer

__all__ = ["RunError", "UserError", "load"]


def load(model: str | os.PathLike[str]) -> "Recognizer":
    """Loads the model in a logdir: its best checkpoint on Dev, else its newest."""
    from asrkit.inference import Recognizer  # Late, because it imports TensorFlow.

    return Recognizer(model)
