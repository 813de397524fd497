"""Reads safetensors files without holding them in memory."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import tensorflow as tf
from numpy.typing import NDArray

_TYPES = {"BF16": tf.bfloat16.as_numpy_dtype, "BOOL": "?", "C64": "<c8"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}"
    for kind in "FIU"
    for bits in (8, 16, 32, 64)
    if (kind, bits) != ("F", 8)
}


class StoredTensor(NamedTuple):
    """Where a tensor lies in a file. `type` is safetensors' name for it, such as F32."""

    path: Path
    type: str
    shape: tuple[int, ...]
    offset: int

    def mapped(self) -> NDArray[Any]:
        """Returns the values, read-only. They take memory only once read, and until dropped.

        The library's own reader keeps all that it has read mapped, which counts as memory in use.
        """
        if 0 in self.shape:
            return np.zeros(self.shape, _TYPES[self.type])
        values = np.memmap(self.path, _TYPES[self.type], "r", self.offset, self.shape or 1)
        return np.asarray(values).reshape(self.shape)


def list_tensors(path: Path) -> dict[str, StoredTensor]:
    """Returns a file's tensors by name, or raises SafetensorError if its header does not fit it."""
    with path.open("rb") as file, safetensors.safe_open(path, "numpy") as checked:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        entries, start = {name: header[name] for name in checked.keys()}, file.tell()  # noqa: SIM118
    return {
        name: StoredTensor(path, x["dtype"], tuple(x["shape"]), start + x["data_offsets"][0])
        for name, x in entries.items()
    }
