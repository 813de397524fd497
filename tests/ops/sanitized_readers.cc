// Feeds the native readers mutations of intact files. test_sanitizers.py builds and runs it.
//
// usage: sanitized_readers LIBSNDFILE ROUNDS FILE...
#include <cstdio>
#include <random>

#include "audio/audio_file.h"
#include "audio/record.h"

using namespace asrkit;

namespace {

std::mt19937_64 random_bits(1);

std::string Mutated(std::string data) {
  for (int edits = 1 + random_bits() % 3; edits-- > 0 && !data.empty();) {
    // Headers decide the most, so they get half of the edits.
    const size_t at = random_bits() % std::min<size_t>(data.size(), random_bits() % 2 ? 96 : -1);
    switch (random_bits() % 5) {
      case 0:
        data.resize(at);
        break;
      case 1:
        data.replace(at, 4, 4, "\0\xff\x7f\x80"[random_bits() % 4]);
        break;
      case 2:
        data.erase(at, random_bits() % 9);
        break;
      default:
        data[at] ^= 1 << random_bits() % 8;
    }
  }
  return data;
}

// With true checksums, so that a mutation reaches what reads the content.
std::string AsRecord(const std::string& content) {
  const auto with_crc = [](const std::string& data) {
    const uint32_t crc = MaskedCrc(data);
    return data + std::string(reinterpret_cast<const char*>(&crc), 4);
  };
  const uint64_t size = content.size();
  return with_crc(std::string(reinterpret_cast<const char*>(&size), 8)) + with_crc(content);
}

int64_t AnyNumber(int64_t most) {
  const int64_t extremes[] = {-1, 0, INT64_MAX, INT64_MIN};
  return random_bits() % 4 ? random_bits() % most : extremes[random_bits() % 4];
}

}  // namespace

int main(int argc, char** argv) {
  const Decoder decoder(argv[1]);
  int read = 0, refused = 0;
  const auto attempt = [&](const auto& function) {
    try {
      function();
      ++read;
    } catch (const Unreadable&) {
      ++refused;
    }
  };
  for (int i = 3; i < argc; ++i) {
    const std::string intact = FileBytes(argv[i]).Read(0, INT32_MAX);
    for (int round = 0; round < std::atoi(argv[2]); ++round) {
      // An exact-size copy, so that reading one byte too many is seen.
      const std::string mutated = Mutated(intact), record = AsRecord(mutated);
      const std::vector<char> data(mutated.begin(), mutated.end());
      const MemoryBytes file({data.data(), data.size()});
      attempt([&] { decoder.Measure(file); });
      attempt([&] { decoder.Read(file, {}); });
      attempt([&] { decoder.Read(file, {-1, AnyNumber(9000), AnyNumber(9000), AnyNumber(2)}); });
      attempt([&] { FindFeature({data.data(), data.size()}, "absent"); });
      attempt([&] { decoder.Read(MemoryBytes(record), {0}); });
      attempt([&] { decoder.Read(MemoryBytes(Mutated(record)), {AnyNumber(2)}); });
    }
  }
  std::printf("%d %d\n", read, refused);
}
