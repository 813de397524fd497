"""Protobuf classes, built at run time so that no generated code ties asrkit to one release."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# Example has the wire format of tf.train.Example, whose map is a list of entries on the wire.
_SCHEMA = """
name: "asrkit.proto" package: "asrkit" syntax: "proto3"
message_type {
  name: "IndexHeader"
  field { name: "version" number: 1 type: TYPE_UINT32 }
  field { name: "fingerprint" number: 2 type: TYPE_STRING }
  field { name: "arrays" number: 3 label: LABEL_REPEATED type_name: "Array" }
}
message_type {
  name: "Array"
  field { name: "column" number: 1 type: TYPE_STRING }
  field { name: "dtype" number: 2 type: TYPE_STRING }
  field { name: "size_in_bytes" number: 3 type: TYPE_UINT64 }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "Entry" }
}
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Feature" }
}
message_type {
  name: "Feature"
  field { name: "bytes_list" number: 1 type_name: "BytesList" }
  field { name: "int64_list" number: 3 type_name: "Int64List" }
}
message_type {
  name: "BytesList"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
  name: "Int64List"
  field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
"""
_pool = descriptor_pool.DescriptorPool()
_pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"asrkit.{name}"))


IndexHeader, Example = _message("IndexHeader"), _message("Example")
