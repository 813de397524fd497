#include "record.h"

#include <array>

namespace asrkit {
namespace {

constexpr uint64_t kLargestRecord = 1 << 30;

// Entry [k][b] is the CRC of byte b followed by k zeros, so that eight bytes go at once.
constexpr auto kCrcTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables = {};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

// Steps through the length-delimited fields of a protobuf message. An Example has no others.
class Fields {
 public:
  explicit Fields(std::string_view message) : rest_(message) {}

  bool Next() {
    if (rest_.empty()) return false;
    const uint64_t tag = Varint(), size = Varint();
    if (tag % 8 != 2 || size > rest_.size()) throw Malformed();
    number = tag / 8;
    content = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return true;
  }

  uint64_t number = 0;
  std::string_view content;

 private:
  static Unreadable Malformed() { return Unreadable("a record is not a tf.train.Example"); }

  uint64_t Varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const uint8_t byte = rest_.front();
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7fu} << shift;
      if (byte < 0x80) return value;
    }
    throw Malformed();
  }

  std::string_view rest_;
};

// Returns the content of a message's first field with this number, or an empty view.
std::string_view Field(std::string_view message, uint64_t number) {
  for (Fields fields(message); fields.Next();) {
    if (fields.number == number) return fields.content;
  }
  return {};
}

#if defined(__x86_64__)
__attribute__((target("sse4.2"))) uint32_t CrcByInstruction(uint32_t crc, std::string_view& data) {
  uint64_t wide = crc, word;
  for (; data.size() >= 8; data.remove_prefix(8)) {
    std::memcpy(&word, data.data(), 8);
    wide = __builtin_ia32_crc32di(wide, word);
  }
  return wide;
}
#endif

}  // namespace

uint32_t MaskedCrc(std::string_view data) {
  uint32_t crc = ~0u;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("sse4.2")) crc = CrcByInstruction(crc, data);
#endif
  for (; data.size() >= 8; data.remove_prefix(8)) {
    const uint32_t before = crc;
    crc = 0;
    for (int i = 0; i < 8; ++i) {
      crc ^= kCrcTables[7 - i][static_cast<uint8_t>(data[i] ^ (i < 4 ? before >> 8 * i : 0))];
    }
  }
  for (const char byte : data) crc = crc >> 8 ^ kCrcTables[0][static_cast<uint8_t>(crc ^ byte)];
  crc = ~crc;
  return (crc >> 15 | crc << 17) + 0xa282ead8;
}

std::string ReadRecord(const Bytes& file, int64_t offset) {
  const auto fault = [&](const char* what) {
    return Unreadable("the record at byte " + std::to_string(offset) + what);
  };
  const auto checked = [&](int64_t start, size_t size) {
    std::string data = file.Read(start, size + 4);
    if (data.size() < size + 4) throw fault(" is cut short");
    const uint32_t expected = LittleEndian(data.substr(size));
    data.resize(size);
    if (MaskedCrc(data) != expected) throw fault(" fails its checksum");
    return data;
  };
  const uint64_t size = LittleEndian(checked(offset, 8));
  if (size > kLargestRecord) throw fault(" is larger than 1 GB");
  return checked(offset + 12, size);
}

std::optional<std::string_view> FindFeature(std::string_view example, std::string_view name) {
  for (Fields entries(Field(example, 1)); entries.Next();) {
    if (Field(entries.content, 1) != name) continue;
    Fields list(Field(entries.content, 2));  // Field 1 holds strings, 2 floats and 3 integers.
    if (list.Next() && list.number < 3) return Field(list.content, 1);
  }
  return std::nullopt;
}

}  // namespace asrkit
