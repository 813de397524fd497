"""Chooses the GPUs that a process uses. TensorFlow allows that only until it runs its first op."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from asrkit._base import nvidia
from asrkit._base.errors import UserError

_log = logging.getLogger(__name__)


def card_problem() -> str | None:
    """Returns a message if there is an NVIDIA card, and TensorFlow cannot use it."""
    if tf.config.list_physical_devices("GPU"):
        return None
    cause = nvidia.why_unusable(tf.test.is_built_with_cuda())
    return cause and f"this machine has an NVIDIA GPU, but {cause}"


def use_only(gpus: Sequence[Any]) -> None:
    """Hides every other GPU. It raises RuntimeError if that would come too late."""
    if list(gpus) != tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices(gpus, "GPU")
    for gpu in gpus:
        with contextlib.suppress(RuntimeError, ValueError):  # The program has set it up itself.
            tf.config.experimental.set_memory_growth(gpu, True)


def describe(gpus: Sequence[Any]) -> str:
    """Returns words such as "GPU:0 (NVIDIA H100)", or "the CPU" for none."""
    models = (tf.config.experimental.get_device_details(x).get("device_name") for x in gpus)
    return ", ".join(f"GPU:{at} ({x or 'unknown'})" for at, x in enumerate(models)) or "the CPU"


def have_bfloat16() -> bool:
    """Returns whether every visible GPU is an Ampere or newer."""
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return all(each.get("compute_capability", (0, 0)) >= (8, 0) for each in details)


def choose_for_inference(device: str | None, owns_process: bool) -> str:
    """Makes models run on "cpu" or "gpu", by default a GPU if there is one, and describes that.

    Without `owns_process`, the other GPUs stay visible, for the rest of the program.
    """
    if device not in (None, "cpu", "gpu"):
        raise UserError(f"device must be 'cpu' or 'gpu', but is {device!r}")
    gpus = [] if device == "cpu" else tf.config.get_visible_devices("GPU")
    if device == "gpu" and not gpus:
        raise UserError(card_problem() or "the device is to be a GPU, but TensorFlow sees none")
    if device is None and (problem := card_problem()):
        _log.warning("%s The model runs on the CPU; the device `cpu` silences this.", problem)
    try:
        use_only(gpus[:1] if owns_process else gpus)
    except RuntimeError:
        raise UserError(
            "TensorFlow has started a GPU in this process already. For the CPU, load the model "
            "first, or set CUDA_VISIBLE_DEVICES to nothing."
        ) from None
    return describe(gpus[:1])
