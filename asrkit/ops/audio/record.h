// TFRecord files of tf.train.Example, read at any record's offset and without TensorFlow.
#pragma once

#include <optional>

#include "bytes.h"

namespace asrkit {

// Returns the CRC-32C of `data`, masked as TFRecord stores it.
uint32_t MaskedCrc(std::string_view data);

// Returns the content of the record at `offset`. Throws Unreadable unless both checksums hold.
std::string ReadRecord(const Bytes& file, int64_t offset);

// Returns a feature of a serialised Example: its first string, or the bytes of its packed floats.
std::optional<std::string_view> FindFeature(std::string_view example, std::string_view name);

}  // namespace asrkit
