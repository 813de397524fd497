"""Reads and writes safetensors files without holding them in memory."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
from numpy.typing import NDArray

ALIGNMENT = 64
"""The bytes to which TensorFlow's kernels need a tensor's address to be aligned."""

_WORTH_MAPPING = 2**14  # Values.
# NumPy knows bfloat16 once TensorFlow has been imported, which this module must not do.
_TYPES = {"BF16": "bfloat16", "BOOL": "?", "C64": "<c8"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)
}


class StoredTensor(NamedTuple):
    """Where a tensor lies in a file. `type` is safetensors' name for it, such as F32."""

    path: Path
    type: str
    shape: tuple[int, ...]
    offset: int

    def mapped(self) -> NDArray[Any]:
        """Returns the values. Those of a large tensor take memory only from use until dropped.

        The library's own reader keeps all that it has read mapped, which counts as memory in use.
        """
        dtype, count = _TYPES[self.type], math.prod(self.shape)
        with open(self.path, "rb") as file:
            if count < _WORTH_MAPPING:
                return np.fromfile(file, dtype, count, offset=self.offset).reshape(self.shape)
            return np.asarray(np.memmap(file, dtype, "r", self.offset, self.shape))


def list_tensors(path: Path) -> dict[str, StoredTensor]:
    """Returns a file's tensors by name, or raises SafetensorError if its header does not fit it."""
    with path.open("rb") as file, safetensors.safe_open(path, "numpy") as checked:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entries, start = {name: header[name] for name in checked.keys()}, file.tell()  # noqa: SIM118
    return {
        name: StoredTensor(path, x["dtype"], tuple(x["shape"]), start + x["data_offsets"][0])
        for name, x in entries.items()
    }


def write_tensors(path: Path, tensors: Mapping[str, NDArray[Any]]) -> None:
    """Writes a file that transformers accepts. The tensors may be views, such as transposes.

    The library's own writer needs them all in row-major order at once, which is a second copy.
    """
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))  # To align them.
    header, end = dict[str, Any](__metadata__={"format": "pt"}), 0
    for name in names:
        value, start, end = tensors[name], end, end + tensors[name].nbytes
        kind = f"{value.dtype.kind.upper()}{8 * value.itemsize}"
        header[name] = {"dtype": kind, "shape": value.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(np.ascontiguousarray(tensors[name]).data)


def aligned_floats(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Returns an array, not initialised, whose memory a tensor can take over.

    NumPy asks Linux for huge pages, which fill faster than TensorFlow's and are faster to multiply.
    """
    room = np.empty(math.prod(shape) + ALIGNMENT // 4, np.float32)
    return room[-room.ctypes.data % ALIGNMENT // 4 :][: math.prod(shape)].reshape(shape)
