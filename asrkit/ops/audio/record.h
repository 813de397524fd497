// TFRecord files of tf.train.Example, read at any record's offset and without TensorFlow.
#pragma once

#include <optional>

#include "bytes.h"

namespace asrkit {

// CRC-32C, scrambled as TFRecord stores it.
uint32_t MaskedCrc(std::string_view data);

// The content of the record that starts at `offset`, if both of its checksums hold.
std::string ReadRecord(const Bytes& file, int64_t offset);

// A feature's first string, or its floats as they are packed.
std::optional<std::string_view> FindFeature(std::string_view example, std::string_view name);

}  // namespace asrkit
