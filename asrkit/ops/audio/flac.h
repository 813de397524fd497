// A fast decoder for whole FLAC files (RFC 9639) of one channel and 16 bits, as most corpora have.
//
// libsndfile takes longer over such a file than all the rest of the input does. It still reads
// every other file, and any that fails a check here, so it alone says what is wrong with one.
#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "audio_file.h"

namespace asrkit {

class Flac {
 public:
  // Returns the file's samples, or nothing if it is of another kind or fails a check.
  static std::optional<Recording> Read(const Bytes& file) {
    const std::string start = file.Read(0, 26);
    if (start.size() < 26 || start.substr(0, 4) != "fLaC" || file.Size() > kMaxSize) return {};
    Flac info(start);
    info.bit_ = 8 * 18;  // Past the sizes of blocks and frames.
    const int rate = info.Bits(20), channels = 1 + info.Bits(3), depth = 1 + info.Bits(5);
    const int64_t high = info.Bits(4), count = high << 32 | info.Bits(32);
    if (channels != 1 || depth != 16 || rate == 0 || count == 0 || count > kMaxSize) return {};
    return Flac(file.Read(0, file.Size())).Frames(count, rate);
  }

 private:
  static constexpr int64_t kMaxSize = 1 << 26;  // Bytes, and samples.

  explicit Flac(std::string data) : size_(data.size()), data_(std::move(data.append(8, '\0'))) {}

  // Skips the metadata, and decodes frames until there are `count` samples.
  std::optional<Recording> Frames(size_t count, int rate) {
    bit_ = 32;
    for (bool is_last = false; !is_last && bit_ < 8 * size_;) {
      is_last = Bits(8) >> 7;
      const int64_t length = Bits(24);
      bit_ += 8 * length;
    }
    std::vector<float> samples;
    samples.reserve(std::min<size_t>(count, 4 * size_));
    for (std::vector<int32_t> block; samples.size() < count;) {
      const int64_t first = bit_ / 8;
      block.resize(BlockSize());
      if (block.empty() || !Subframe(block)) return {};
      bit_ = (bit_ + 7) / 8 * 8 + 16;
      if (bit_ > 8 * size_ || Crc(first, bit_ / 8) != 0) return {};
      float* out = &*samples.insert(samples.end(), block.size(), 0.f);
      bool fits = true;
      for (const int32_t sample : block) {
        fits &= sample == static_cast<int16_t>(sample);
        *out++ = sample / 32768.f;
      }
      if (!fits) return {};
    }
    if (samples.size() != count || bit_ != 8 * size_) return {};
    return Recording{std::move(samples), rate};
  }

  // Reads a frame's header. Returns its number of samples, or 0 if it is not mono and 16-bit.
  int BlockSize() {
    if (Bits(16) >> 1 != 0x7ffc) return 0;
    const int size = Bits(4), rate = Bits(4), format = Bits(8);
    if (size == 0 || (format != 0 && format != 8)) return 0;
    const int ones = __builtin_clz(~(Bits(8) << 24));  // The frame's number is coded as UTF-8 is.
    bit_ += 8 * std::max(ones - 1, 0);
    const int stated = size == 6 || size == 7 ? 1 + Bits(8 * (size - 5)) : 0;
    bit_ += (rate == 12 ? 8 : rate > 12 ? 16 : 0) + 8;
    return stated ? stated : size == 1 ? 192 : size < 6 ? 144 << size : 1 << size;
  }

  // Decodes one channel of a frame into `block`. Returns false if it cannot.
  bool Subframe(std::vector<int32_t>& block) {
    const int type = Bits(7);
    const int64_t wasted = Bits(1) ? 1 + Unary() : 0, depth = 16 - wasted, size = block.size();
    const bool is_fixed = 8 <= type && type <= 12, is_lpc = 32 <= type && type < 64;
    const int order = is_fixed ? type - 8 : is_lpc ? type - 31 : type == 1 ? size : 1;
    if (depth < 1 || order > size || !(type < 2 || is_fixed || is_lpc)) return false;
    for (int i = 0; i < order; ++i) block[i] = Signed(depth);
    if (type == 0) std::fill(block.begin(), block.end(), block[0]);
    if (type > 1) {
      constexpr int kFixed[5][4] = {{}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
      const int precision = is_lpc ? 1 + Bits(4) : 0, shift = is_lpc ? Signed(5) : 0;
      int64_t coefficients[32];  // For the oldest sample first.
      for (int i = 0; i < order; ++i) {
        coefficients[order - 1 - i] = is_lpc ? Signed(precision) : kFixed[order][i];
      }
      if (precision > 15 || shift < 0 || !Predict(coefficients, order, shift, block)) return false;
    }
    for (int32_t& sample : block) sample = static_cast<uint32_t>(sample) << wasted;
    return true;
  }

  // Reads the Rice-coded residuals, and adds each to its linear prediction at once, so that the
  // processor overlaps the two.
  bool Predict(const int64_t* coefficients, int order, int shift, std::vector<int32_t>& block) {
    const int method = Bits(2), partitions = 1 << Bits(4), size = block.size() / partitions;
    if (method > 1 || block.size() % partitions || size < order) return false;
    int32_t* x = block.data();
    for (int partition = 0, i = order; partition < partitions; ++partition) {
      const int bits = Bits(4 + method);
      if (bits == (16 << method) - 1) return false;  // An escape, which encoders seldom use.
      for (; i < (partition + 1) * size; ++i) {
        const uint32_t folded = Rice(bits);
        int64_t sum = 0;
        for (int j = 0; j < order; ++j) sum += coefficients[j] * x[i - order + j];
        x[i] = (sum >> shift) + (folded >> 1 ^ -(folded & 1));
      }
    }
    return true;
  }

  // Returns the next 57 bits or more, from the top bit down. Past the end they are zeros.
  uint64_t Peek() const {
    uint64_t word;
    std::memcpy(&word, data_.data() + std::min(bit_ >> 3, size_), 8);
    return (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? word : __builtin_bswap64(word)) << (bit_ & 7);
  }

  uint32_t Bits(int count) {
    const uint64_t word = Peek();
    bit_ += count;
    return word >> 32 >> (32 - count);
  }

  int32_t Signed(int count) {
    return static_cast<int32_t>(Bits(count) << (32 - count)) >> (32 - count);
  }

  int64_t Unary() {
    int64_t zeros = 0;
    while (!Bits(1) && bit_ < 8 * size_) ++zeros;
    return zeros;
  }

  uint32_t Rice(int bits) {
    const uint64_t word = Peek();
    const int zeros = __builtin_clzll(word | 1);
    if (zeros + bits > 56) {
      const uint32_t high = Unary() << bits;
      return high | Bits(bits);
    }
    bit_ += zeros + 1 + bits;
    return static_cast<uint32_t>(zeros) << bits | word << zeros << 1 >> 32 >> (32 - bits);
  }

  // Returns the CRC-16 of these bytes, taken four at a time. It is 0 over an intact frame.
  uint16_t Crc(int64_t at, int64_t end) const {
    static constexpr auto kTables = [] {
      std::array<std::array<uint16_t, 256>, 4> tables = {};
      for (int byte = 0; byte < 256; ++byte) {
        uint16_t crc = byte << 8;
        for (auto& table : tables) {
          for (int bit = 0; bit < 8; ++bit) crc = crc << 1 ^ (crc >> 15 ? 0x8005 : 0);
          table[byte] = crc;
        }
      }
      return tables;
    }();
    const auto* x = reinterpret_cast<const uint8_t*>(data_.data());
    uint16_t crc = 0;
    for (; at + 4 <= end; at += 4) {
      crc = kTables[3][x[at] ^ crc >> 8] ^ kTables[2][x[at + 1] ^ (crc & 255)] ^
            kTables[1][x[at + 2]] ^ kTables[0][x[at + 3]];
    }
    for (; at < end; ++at) crc = crc << 8 ^ kTables[0][x[at] ^ crc >> 8];
    return crc;
  }

  const int64_t size_;
  const std::string data_;
  int64_t bit_ = 0;  // The position of the next bit to read.
};

}  // namespace asrkit
