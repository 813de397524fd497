"""Finds and loads compiled kernels, and reads their errors."""

import contextlib
import contextvars
import functools
import importlib.util
import os
import re
import struct
from collections.abc import Collection, Iterator
from typing import Any

import tensorflow as tf

from asrkit._base.errors import REINSTALL, RunError
from asrkit._base.parallel import cores

_export = contextvars.ContextVar[bool | None]("export", default=None)  # `plain_forms` sets it.
_kept = contextvars.ContextVar[Collection[str]]("kept", default=())  # And this too.
_taken_cores = contextvars.ContextVar("taken_cores", default=0)


class _Library:
    """A loaded library of ops. Each op is an attribute, named in snake case."""

    def __init__(self, module: str, remedy: str) -> None:
        self._module, self._remedy = module, remedy
        try:
            spec = importlib.util.find_spec(module)
        except ModuleNotFoundError:
            spec = None
        if spec is None or spec.origin is None:
            raise self._error("is not built for this Python")
        if _is_cut_short(spec.origin):
            raise self._error(f"is damaged ({spec.origin})")
        try:
            self._ops = tf.load_op_library(spec.origin)
        except tf.errors.OpError as error:
            raise self._error(f"cannot be loaded ({error.message})") from None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(self._ops, name):
            raise self._error(f"has no op {name}, so it may be older than its Python code")
        return getattr(self._ops, name)

    def _error(self, cause: str) -> RunError:
        return RunError(f"the op library {self._module} {cause}. {self._remedy}")


def _is_cut_short(path: str) -> bool:
    """Returns whether an ELF file ends before its table of sections: loading it would crash."""
    with open(path, "rb") as file:
        header = file.read(64)
    if len(header) < 64 or not header.startswith(b"\x7fELF\2\1"):  # The loader reports this.
        return False
    offset, size, count = struct.unpack_from("<Q10xHH", header, 40)
    return os.path.getsize(path) < offset + size * count


@functools.cache
def load_library(module: str) -> Any:
    """Returns the ops that `setup_arguments` built as `module`, as functions in snake case."""
    command = "pip install --force-reinstall --no-deps --no-build-isolation SOURCE"
    return _Library(module, f"Run `{command}`, where SOURCE is its package's wheel or folder.")


@functools.cache
def kernels() -> Any:
    """Returns asrkit's own library of ops."""
    return _Library("asrkit.ops._kernels", REINSTALL)


def threads() -> int:
    """Returns the number of threads for a kernel: TensorFlow's own, but at most the cores."""
    most = min(tf.config.threading.get_intra_op_parallelism_threads() or cores(), cores())
    return max(most - _taken_cores.get(), 1)


@contextlib.contextmanager
def leaving_cores(count: int) -> Iterator[None]:
    """Makes the kernels that are traced within leave this many cores to other callers."""
    token = _taken_cores.set(count)
    try:
        yield
    finally:
        _taken_cores.reset(token)


def under_xla() -> bool:
    """Returns whether XLA will compile what is being traced. It cannot run a C++ kernel."""
    return tf.__internal__.get_enclosing_xla_context() is not None


@contextlib.contextmanager
def plain_forms(hides_kernels: bool = False, kept: Collection[str] = ()) -> Iterator[None]:
    """Makes what is traced within use standard TensorFlow ops only, as an export must.

    `hides_kernels` keeps a converter from quantising the weights of the strided convolutions, where
    that would do more harm than in all of wav2vec2's other weights. `kept` names ops of ours that
    stay whole, because the converter has its own forms of them.
    """
    token, kept_token = _export.set(hides_kernels), _kept.set(kept)
    try:
        yield
    finally:
        _export.reset(token)
        _kept.reset(kept_token)


def needs_plain_forms() -> bool:
    """Returns whether the C++ kernels must be avoided: in an export, or under XLA."""
    return _export.get() is not None or under_xla()


def is_native(x: Any, op: str = "") -> bool:
    """Returns whether a kernel should compute on `x`. Beside a GPU, it would copy every tensor."""
    if not tf.is_tensor(x) or x.dtype != tf.float32 or not x.shape.rank:
        return False
    if needs_plain_forms():
        return op in _kept.get()
    return not tf.config.get_visible_devices("GPU")


def hides_kernels() -> bool:
    """Returns the argument of the enclosing `plain_forms`, or False outside one."""
    return bool(_export.get())


def plain_message(error: tf.errors.OpError) -> str:
    """Returns a kernel's own message, without the graph nodes and stack that TensorFlow adds."""
    ours = re.search(r"asrkit: (.*?)\]?$", error.message, re.MULTILINE)  # Assert adds the bracket.
    return ours[1] if ours else error.message.strip()
