"""An index on disk: a protobuf header, then the columns as raw arrays that are memory-mapped.

One message for all of it would be copied three times on loading, and could not pass 2 GB.
"""

import zlib
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from asrkit import _files
from asrkit.corpus._index import Index, Strings

VERSION = 1
_MAGIC = b"asrkit-index"

# Built at run time, so that no generated code ties asrkit to one protobuf release.
_SCHEMA = """
name: "asrkit/index.proto" package: "asrkit" syntax: "proto3"
message_type {
  name: "IndexHeader"
  field { name: "version" number: 1 type: TYPE_UINT32 }
  field { name: "fingerprint" number: 2 type: TYPE_STRING }
  field { name: "arrays" number: 3 label: LABEL_REPEATED type_name: "Array" }
  field { name: "crc32" number: 4 type: TYPE_UINT32 }
}
message_type {
  name: "Array"
  field { name: "column" number: 1 type: TYPE_STRING }
  field { name: "dtype" number: 2 type: TYPE_STRING }
  field { name: "size_in_bytes" number: 3 type: TYPE_UINT64 }
}
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
_Header = message_factory.GetMessageClass(_pool.FindMessageTypeByName("asrkit.IndexHeader"))


def _padding(size: int) -> bytes:
    return bytes(-size % 8)


def save(index: Index, fingerprint: str, path: Path) -> None:
    header, blocks = _Header(version=VERSION, fingerprint=fingerprint), []
    for name, column in index.columns().items():
        for array in vars(column).values() if isinstance(column, Strings) else [column]:
            header.arrays.add(column=name, dtype=array.dtype.str, size_in_bytes=array.nbytes)
            blocks += [array.data, _padding(array.nbytes)]
    for block in blocks:
        header.crc32 = zlib.crc32(block, header.crc32)
    encoded = header.SerializeToString()
    with _files.writing(path) as file:
        file.write(_MAGIC + len(encoded).to_bytes(4, "little") + encoded + _padding(len(encoded)))
        file.writelines(blocks)


def load(path: Path, fingerprint: str, root: Path) -> Index | None:
    """None if the file is missing, damaged, of another version, or about other files."""
    try:
        data = np.asarray(np.memmap(path, np.uint8, "r"))
        start = len(_MAGIC) + 4
        size = int.from_bytes(data[len(_MAGIC) : start].tobytes(), "little")
        header = _Header.FromString(data[start : start + size].tobytes())
        body = data[start + size + len(_padding(size)) :]
        found = (header.version, header.fingerprint, header.crc32)
        if found != (VERSION, fingerprint, zlib.crc32(body.data)):
            return None
        arrays: dict[str, list[Any]] = {}
        for array in header.arrays:
            arrays.setdefault(array.column, []).append(
                body[: array.size_in_bytes].view(array.dtype)
            )
            body = body[array.size_in_bytes + len(_padding(array.size_in_bytes)) :]
        columns: dict[str, Any] = {
            name: Strings(*parts) if len(parts) > 1 else parts[0] for name, parts in arrays.items()
        }
        return Index(root, **columns)
    except (OSError, ValueError, TypeError, message.DecodeError):
        return None
