"""The native ops. See docs/ops.md."""

import importlib
from typing import TYPE_CHECKING, Any

from asrkit.ops._edit_distance import align, edit_distance

if TYPE_CHECKING:
    from asrkit.ops._build import setup_arguments
    from asrkit.ops._library import load_library
    from asrkit.ops._tdt_loss import tdt_loss
    from asrkit.ops._tensor_ops import (
        ctc_loss,
        log_mel,
        read_audio,
        resample,
        spec_augment,
        transducer_loss,
    )

__all__ = [
    "align",
    "ctc_loss",
    "edit_distance",
    "load_library",
    "log_mel",
    "read_audio",
    "resample",
    "setup_arguments",
    "spec_augment",
    "tdt_loss",
    "transducer_loss",
]


def __getattr__(name: str) -> Any:
    """Imports TensorFlow only for the ops that need it, so that scoring starts at once."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    homes = {"load_library": "_library", "setup_arguments": "_build", "tdt_loss": "_tdt_loss"}
    home = homes.get(name, "_tensor_ops")
    return getattr(importlib.import_module(f"asrkit.ops.{home}"), name)
