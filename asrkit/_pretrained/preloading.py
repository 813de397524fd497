"""Reads a large checkpoint's matrices on another core while TensorFlow is being imported.

That import takes about as long as the reading, and uses one core. So nothing here may import
TensorFlow. It is only a head start: whatever goes wrong, the usual reader meets it and explains it.
"""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asrkit._base.resources import require_memory
from asrkit._pretrained import _preload
from asrkit._pretrained.names import DEFAULT, HUB_NAME
from asrkit._store.tensor_files import StoredTensor, aligned_floats, list_tensors

_LEAST_VALUES = 2**16  # In a matrix that is worth it.
_SPARE_BYTES = 3 * 10**9  # With less, the memory is better checked once the model is built.

_running: list["_Preloading"] = []


class _Preloading:
    """The matrices of some files, which are being read."""

    def __init__(self, tensors: list[StoredTensor]) -> None:
        outs = [aligned_floats(each.shape[1::-1]) for each in tensors]
        self.waiting = {each: (job, outs[job]) for job, each in enumerate(tensors)}
        pairs = zip(tensors, outs, strict=True)
        self.native = _preload.Preloader([(bytes(x.path), x.type, x.offset, y) for x, y in pairs])


@contextlib.contextmanager
def preloading(name: str | os.PathLike[str] | None) -> Iterator[None]:
    """Starts on the weights of a Hugging Face folder, or of a cached name. None is the default.

    What has not been taken when the block ends is dropped.
    """
    try:
        started = _start(DEFAULT if name is None else os.fspath(name))
    except Exception:
        started = None
    if started:
        _running.append(started)
    try:
        yield
    finally:
        if started:
            _running.remove(started)
            started.native.stop()


def take(tensor: StoredTensor) -> NDArray[np.float32] | None:
    """Returns a preloaded tensor, which is finite and lies transposed in memory, or else None."""
    for each in list(_running):
        if found := each.waiting.pop(tensor, None):
            return found[1].T.reshape(tensor.shape) if each.native.take(found[0]) else None
    return None


def is_running() -> bool:
    """Returns whether weights are being preloaded, which means that there is memory for them."""
    return bool(_running)


def _start(name: str) -> _Preloading | None:
    if (folder := _folder_of(name)) is None:
        return None
    files = [folder / "model.safetensors"]
    files = files if files[0].exists() else sorted(folder.glob("model-*-of-*.safetensors"))
    matrices = [x for file in files for x in list_tensors(file).values() if _is_large_matrix(x)]
    if not matrices:
        return None
    require_memory(4 * sum(math.prod(each.shape) for each in matrices) + _SPARE_BYTES, name)
    return _Preloading(matrices)


def _folder_of(name: str) -> Path | None:
    if os.path.exists(path := os.path.expanduser(name)):
        return Path(path)
    if not HUB_NAME.fullmatch(name):
        return None
    import huggingface_hub as hub  # Late, because most runs have no use for it.

    repository, _, revision = name.partition("@")
    config = hub.try_to_load_from_cache(repository, "config.json", revision=revision or None)
    return Path(config).parent if isinstance(config, str) else None


def _is_large_matrix(x: StoredTensor) -> bool:
    """Returns whether it is the weight of a dense layer or of a pointwise convolution."""
    is_matrix = len(x.shape) >= 2 and math.prod(x.shape[2:]) == 1
    return is_matrix and math.prod(x.shape) >= _LEAST_VALUES and x.type in ("F32", "F16", "BF16")
