"""Writes ONNX files: one graph, and after it the parts that share its weights."""

import hashlib
import io
import json
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath
from asrkit._base.resources import require_disk
from asrkit.inference._finding import DATA_SUFFIX
from asrkit.inference._runtimes import require
from asrkit.inference.export._onnx_conversion import OnnxGraph
from asrkit.inference.onnx import archive

MOST_BYTES = 2 * 10**9  # In a protocol buffer or a FlatBuffer.
_LEAST_SHARED_BYTES = 4096
_SPARE_FIELD = 24947  # A number that ModelProto does not use, so that readers skip what it holds.


class Parts(NamedTuple):
    """What an export's archive holds. docs/export.md describes it."""

    graphs: dict[str, OnnxGraph]
    manifest: dict[str, Any]
    files: dict[str, bytes | AnyPath]


class _Weights:
    """The large arrays of some graphs, each of them once, and where they come to lie."""

    def __init__(self) -> None:
        self.arrays: dict[bytes, NDArray[Any]] = {}  # By their digests.
        self.offsets: dict[bytes, int] = {}

    def take_from(self, graph: OnnxGraph) -> list[tuple[Any, bytes]]:
        """Gives a graph all its initializers, and returns the empty ones with their digests."""
        onnx, tensors, empty = require("onnx"), graph.model.graph.initializer, []
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in tensors} | graph.arrays
        del tensors[:]
        for name, array in arrays.items():
            if array.nbytes < _LEAST_SHARED_BYTES:
                tensors.append(onnx.numpy_helper.from_array(array, name))
                continue
            array = np.ascontiguousarray(array)
            self.arrays.setdefault(digest := hashlib.sha1(array.data).digest(), array)
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            empty.append((tensors.add(name=name, dims=array.shape, data_type=kind), digest))
        return empty

    def size_of_rest(self) -> int:
        return sum(x.nbytes for digest, x in self.arrays.items() if digest not in self.offsets)

    def write_rest(self, file: IO[bytes]) -> None:
        """Writes those that lie nowhere yet."""
        for digest, array in self.arrays.items():
            if digest not in self.offsets:
                self.offsets[digest] = file.tell()
                file.write(array.data)

    def point_to(self, location: str, tensors: Iterable[tuple[Any, bytes]]) -> None:
        """Makes these tensors external data."""
        for tensor, digest in tensors:
            tensor.data_location = tensor.EXTERNAL
            offset, length = self.offsets[digest], self.arrays[digest].nbytes
            for key, value in {"location": location, "offset": offset, "length": length}.items():
                tensor.external_data.add(key=key, value=str(value))


def write_onnx(path: Path, graph: OnnxGraph, parts: Parts | None = None) -> None:
    """Writes the file. If it would be too large, the weights go into a second one beside it."""
    weights, data_file = _Weights(), path.with_name(path.name + DATA_SUFFIX)
    own = weights.take_from(graph)
    of_parts = (
        [x for part in parts.graphs.values() for x in weights.take_from(part)] if parts else []
    )
    packed = _packed(parts.files) if parts else io.BytesIO()
    size = weights.size_of_rest() + packed.tell()
    if packed.tell() > MOST_BYTES:
        raise UserError(
            "the language model is too large for an ONNX file. Give --lm when you run it."
        )
    require_disk(path.parent, size, "the export", "Make room, or choose another --out.")
    with path.open("wb") as file:
        if is_apart := size > MOST_BYTES:
            with data_file.open("wb") as data:
                weights.write_rest(data)
            weights.point_to(data_file.name, own)
            file.write(graph.model.SerializeToString())
        else:
            file.write(_with_weights(graph.model, own, weights))
            if rest := weights.size_of_rest():
                file.write(_field_header(rest))
                weights.write_rest(file)
    if not parts:
        return
    stored = np.memmap(data_file if is_apart else path, np.uint8, "r")
    place = {"file": data_file.name if is_apart else None, "bytes": len(stored)}
    manifest = {"version": archive.VERSION, "weights": place | {"crc32": zlib.crc32(stored.data)}}
    weights.point_to(archive.WEIGHTS, of_parts)
    with zipfile.ZipFile(packed, "a") as entries:
        for name, part in parts.graphs.items():
            entries.writestr(f"{name}.onnx", part.model.SerializeToString())
        entries.writestr(archive.MANIFEST, json.dumps(manifest | parts.manifest, indent=1))
    with path.open("ab") as file:
        file.write(_field_header(packed.getbuffer().nbytes))
        file.write(packed.getbuffer())


def _with_weights(model: Any, tensors: list[tuple[Any, bytes]], weights: _Weights) -> bytes:
    """Returns a model's bytes with these tensors' data, and notes where each has come to lie."""
    for tensor, digest in tensors:
        tensor.raw_data = weights.arrays[digest].tobytes()
    content, offset = model.SerializeToString(), 0
    for _, digest in tensors:
        if digest not in weights.offsets:
            weights.offsets[digest] = offset = content.index(weights.arrays[digest].data, offset)
    return content


def _packed(files: Mapping[str, bytes | AnyPath]) -> io.BytesIO:
    """Returns a ZIP archive. Only the user's files are compressed: they are unpacked only once."""
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, True, 1) as entries:
        for name, content in files.items():
            if isinstance(content, bytes):
                entries.writestr(name, content, zipfile.ZIP_STORED)
                continue
            with content.open("rb") as source, entries.open(name, "w", force_zip64=True) as entry:
                shutil.copyfileobj(source, entry)
    return packed


def _field_header(size: int) -> bytes:
    """Returns what goes before this many bytes, for them to be a field of a protocol buffer."""
    return bytes([*_varint(_SPARE_FIELD << 3 | 2), *_varint(size)])


def _varint(number: int) -> Iterator[int]:
    while number > 0x7F:
        yield number & 0x7F | 0x80
        number >>= 7
    yield number
