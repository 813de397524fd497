"""Imports TensorFlow without the notices that it prints at start-up."""

import contextlib
import functools
import gc
import importlib.util
import logging
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from asrkit._base import forks
from asrkit._base.errors import UserError

_importing = threading.Lock()


def import_quietly() -> Any:
    """Imports and returns TensorFlow. A user who sets TF_CPP_MIN_LOG_LEVEL gets its messages."""
    if not (sys.modules.get("tensorflow") or importlib.util.find_spec("tensorflow")):
        raise UserError(
            "this needs TensorFlow, which is not installed. Without it, --model must be an ONNX or "
            "TFLite file from `asrkit export`."
        )
    with _importing:
        if "TF_CPP_MIN_LOG_LEVEL" not in os.environ and "tensorflow" not in sys.modules:
            os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
            # Some notices are printed before TensorFlow reads that setting.
            with silenced(), _without_collection():
                import tensorflow as tf

                tf.config.list_physical_devices()
            tf.get_logger().setLevel(logging.ERROR)
        import tensorflow as tf

        return tf


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Pauses the garbage collector, which would take a tenth of the import to find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def start_quietly() -> None:
    """Readies TensorFlow to run ops, in a program that may have imported it or forked already."""
    forks.require_own_threads()
    _find_devices()


@functools.cache
def _find_devices() -> None:
    tf = import_quietly()
    with _importing, silenced():  # With no GPU, the first look prints a CUDA error.
        tf.config.list_physical_devices()


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops all that is printed, by native code too, unless TF_CPP_MIN_LOG_LEVEL asks for it."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        yield
        return
    with open(os.devnull, "w") as nowhere, contextlib.ExitStack() as stack:
        for number, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            stack.callback(os.close, saved := os.dup(number))
            stack.callback(os.dup2, saved, number)
            stack.callback(stream.flush)
            os.dup2(nowhere.fileno(), number)
        yield
