"""Finds and loads the compiled kernels, and reads their errors."""

import functools
import importlib.util
import re
from typing import Any

import tensorflow as tf

from asrkit._errors import RunError
from asrkit._parallel import cores


@functools.cache
def kernels() -> Any:
    spec = importlib.util.find_spec("asrkit.ops._kernels")
    remedy = "Rebuild them with `make install` or `pip install --force-reinstall --no-deps .`."
    if spec is None:
        raise RunError(f"asrkit's native ops are not built. {remedy}")
    try:
        return tf.load_op_library(spec.origin)
    except tf.errors.OpError as error:
        raise RunError(f"cannot load asrkit's native ops: {error.message}. {remedy}") from None


def threads() -> int:
    """As many as TensorFlow's own ops use."""
    return tf.config.threading.get_intra_op_parallelism_threads() or cores()


def under_xla() -> bool:
    """Whether XLA will compile what is being traced. It cannot run a C++ kernel."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def plain_message(error: tf.errors.OpError) -> str:
    """A kernel's own words, without the graph nodes and stack that TensorFlow adds."""
    ours = re.search(r"asrkit: (.*?)\]?$", error.message, re.MULTILINE)  # Assert adds the bracket.
    return ours[1] if ours else error.message.strip()
