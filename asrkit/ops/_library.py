"""Finds and loads compiled kernels, and reads their errors."""

import contextlib
import contextvars
import functools
import importlib.util
import os
import re
import struct
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from asrkit._base.errors import RunError
from asrkit._base.parallel import cores

_export = contextvars.ContextVar[bool | None]("export", default=None)  # Its `hides_kernels`.


class _Library:
    """Its ops are its attributes, in snake case."""

    def __init__(self, module: str, command: str) -> None:
        self._module, self._command = module, command
        try:
            spec = importlib.util.find_spec(module)
        except ModuleNotFoundError:
            spec = None
        if spec is None or spec.origin is None:
            raise self._fault("is not built for this Python")
        if _is_cut_short(spec.origin):
            raise self._fault(f"is damaged ({spec.origin})")
        try:
            self._ops = tf.load_op_library(spec.origin)
        except tf.errors.OpError as error:
            raise self._fault(f"cannot be loaded ({error.message})") from None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(self._ops, name):
            raise self._fault(f"has no op {name}, so it may be older than its Python code")
        return getattr(self._ops, name)

    def _fault(self, cause: str) -> RunError:
        return RunError(
            f"the op library {self._module} {cause}. Rebuild it: in the folder of its source, "
            f"run `{self._command}`."
        )


def _is_cut_short(path: str) -> bool:
    """Loading such a file would kill the process. An ELF file ends with its table of sections."""
    with open(path, "rb") as file:
        header = file.read(64)
    if len(header) < 64 or not header.startswith(b"\x7fELF\2\1"):  # The loader will say.
        return False
    offset, size, count = struct.unpack_from("<Q10xHH", header, 40)
    return os.path.getsize(path) < offset + size * count


@functools.cache
def load_library(module: str) -> Any:
    """The ops that `setup_arguments` built as `module`, each a function named in snake case."""
    return _Library(module, "pip install --force-reinstall --no-deps --no-build-isolation .")


@functools.cache
def kernels() -> Any:
    return _Library("asrkit.ops._kernels", "pip install --force-reinstall --no-deps .")


def threads() -> int:
    """As many as TensorFlow's own ops use."""
    return tf.config.threading.get_intra_op_parallelism_threads() or cores()


def under_xla() -> bool:
    """Whether XLA will compile what is being traced. It cannot run a C++ kernel."""
    return tf.__internal__.get_enclosing_xla_context() is not None


@contextlib.contextmanager
def plain_forms(hides_kernels: bool = False) -> Iterator[None]:
    """What is traced within is to run where asrkit is not installed.

    `hides_kernels` keeps a converter from rounding those of the strided convolutions, where it
    would do more harm than in all of wav2vec2's other weights.
    """
    token = _export.set(hides_kernels)
    try:
        yield
    finally:
        _export.reset(token)


def needs_plain_forms() -> bool:
    return _export.get() is not None or under_xla()


def hides_kernels() -> bool:
    return bool(_export.get())


def plain_message(error: tf.errors.OpError) -> str:
    """A kernel's own words, without the graph nodes and stack that TensorFlow adds."""
    ours = re.search(r"asrkit: (.*?)\]?$", error.message, re.MULTILINE)  # Assert adds the bracket.
    return ours[1] if ours else error.message.strip()
