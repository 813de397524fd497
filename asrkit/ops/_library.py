"""Finds and loads the compiled kernels, and reads their errors."""

import ctypes.util
import functools
import importlib.util
import os
import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from asrkit._errors import RunError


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


@functools.cache
def libsndfile() -> str:
    """The copy that soundfile's wheel ships or, as soundfile does, the system's."""
    spec = importlib.util.find_spec("_soundfile_data")
    for folder in (spec and spec.submodule_search_locations) or []:
        for library in Path(folder).glob("libsndfile*"):
            return str(library)
    return ctypes.util.find_library("sndfile") or "libsndfile.so.1"


def threads() -> int:
    """As many as TensorFlow's own ops use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return tf.config.threading.get_intra_op_parallelism_threads() or cores or 1


def plain_message(error: tf.errors.OpError) -> str:
    """A kernel's own words, without the graph nodes and stack that TensorFlow adds."""
    ours = re.search(r"asrkit: (.*?)\]?$", error.message, re.MULTILINE)  # Assert adds the bracket.
    return ours[1] if ours else error.message.strip()
