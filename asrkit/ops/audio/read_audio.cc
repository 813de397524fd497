// Reads, decodes and pads a batch of clips: files, parts of files, or what lies in shards.
#include <algorithm>
#include <tuple>

#include "../kernel.h"
#include "../simd.h"
#include "audio_file.h"
#include "embedded.h"
#include "record.h"

namespace asrkit {
namespace {

// What the two ops share. If they are tolerant, an unreadable clip gets no samples and the rate 0.
class ClipReader {
 public:
  explicit ClipReader(const Attrs& attrs)
      : decoder_(attrs.String("libsndfile")), tolerant_(attrs.Int("tolerant")) {}

 protected:
  // Calls `function` on the bytes and the clip that a row of `clips` describes.
  template <class Function>
  void WithClip(const std::string& path, const int64_t* row, const Function& function) const {
    const Embedded place = {row[0], row[4], row[5]};
    try {
      if (place.size == 0) return function(FileBytes(path), {row[0], row[1], row[2], row[3]});
      WithEmbedded(FileBytes(path), place,
                   [&](const Bytes& file) { function(file, {-1, row[1], row[2], row[3]}); });
    } catch (const Unreadable& cause) {
      if (!tolerant_) throw Error(TF_DATA_LOSS, Concat("cannot read ", path, ": ", cause.what()));
    }
  }

  const Decoder decoder_;
  const bool tolerant_;
};

class ReadAudio : public ClipReader {
 public:
  static Signature Describe() {
    return {"AsrkitReadAudio",
            {{"paths", "string", "B"}, {"clips", "int64", "B6"}},
            {{"samples", "float", "BN"}, {"lengths", "int32", "B"}, {"rates", "int32", "B"}},
            {"libsndfile: string", "tolerant: int"},
            /*stateful=*/true};
  }

  using ClipReader::ClipReader;

  void Compute(Call& call) const {
    std::vector<Recording> recordings;
    size_t longest = 0;
    const int64_t* clip = call.Input<int64_t>("clips");
    for (const std::string& path : call.Strings("paths")) {
      recordings.emplace_back();
      WithClip(path, clip, [&](const Bytes& file, const Clip& own) {
        recordings.back() = decoder_.Read(file, own);
      });
      longest = std::max(longest, recordings.back().samples.size());
      clip += 6;
    }
    call.SetSize('N', longest);
    float* samples = call.Output<float>("samples");
    int32_t* lengths = call.Output<int32_t>("lengths");
    int32_t* rates = call.Output<int32_t>("rates");
    for (const Recording& recording : recordings) {
      samples = std::copy(recording.samples.begin(), recording.samples.end(), samples);
      samples = std::fill_n(samples, longest - recording.samples.size(), 0.f);
      *lengths++ = recording.samples.size();
      *rates++ = recording.sample_rate;
    }
  }
};

// Returns the samples and the rate of a mono 16-bit WAV file that has the bare 44-byte header.
std::optional<std::pair<std::string_view, int>> PlainSamples(std::string_view wav) {
  const auto number = [&](size_t at, size_t size) { return LittleEndian(wav.substr(at, size)); };
  const bool is_plain = wav.size() >= 44 && wav.substr(0, 4) == "RIFF" &&
                        wav.substr(8, 8) == "WAVEfmt " && number(16, 4) == 16 &&
                        number(20, 2) == 1 && number(22, 2) == 1 && number(34, 2) == 16 &&
                        wav.substr(36, 4) == "data" && number(40, 4) == wav.size() - 44;
  if (!is_plain || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) return std::nullopt;
  return {{wav.substr(44), number(24, 4)}};
}

ASRKIT_VECTORIZED void Round(const float* in, int64_t count, int16_t* out) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float scaled = std::min(std::max(in[i] * 32768, -32768.f), 32767.f);
    out[i] = static_cast<int32_t>(scaled + (scaled < 0 ? -0.5f : 0.5f));
  }
}

// Reads as 16-bit samples, which are padded or cut to a width. The lengths are the clips' own.
class ReadIntegers : public ClipReader {
 public:
  static Signature Describe() {
    Signature signature = ReadAudio::Describe();
    signature.name = "AsrkitReadIntegers";
    signature.inputs.push_back({"width", "int32", "1"});
    signature.outputs[0].type = "int16";
    return signature;
  }

  using ClipReader::ClipReader;

  void Compute(Call& call) const {
    const int64_t width = *call.Input<int32_t>("width");
    Require(width >= 0, "width must not be negative");
    call.SetSize('N', width);
    int16_t* samples = call.Output<int16_t>("samples");
    int32_t* length = call.Output<int32_t>("lengths");
    int32_t* rate = call.Output<int32_t>("rates");
    const int64_t* clip = call.Input<int64_t>("clips");
    for (const std::string& path : call.Strings("paths")) {
      *length = *rate = 0;
      WithClip(path, clip, [&](const Bytes& file, const Clip& own) {
        std::tie(*length, *rate) = Read(file, own, width, samples);
      });
      std::fill(samples + std::min<int64_t>(*length, width), samples + width, 0);
      samples += width, clip += 6, ++length, ++rate;
    }
  }

 private:
  // Writes at most `width` samples, and returns the clip's length and rate.
  std::pair<int32_t, int32_t> Read(const Bytes& file, Clip clip, int64_t width,
                                   int16_t* out) const {
    const std::string record = clip.record < 0 ? "" : ReadRecord(file, clip.record);
    const auto audio = FindFeature(record, "audio");
    const bool is_whole = clip.start < 0 && clip.count < 0 && clip.channel <= 0;
    if (const auto plain = audio && is_whole ? PlainSamples(*audio) : std::nullopt) {
      const int64_t count = plain->first.size() / 2;
      std::memcpy(out, plain->first.data(), 2 * std::min(count, width));
      return {count, plain->second};
    }
    if (audio) clip.record = -1;
    const Recording found =
        audio ? decoder_.Read(MemoryBytes(*audio), clip) : decoder_.Read(file, clip);
    Round(found.samples.data(), std::min<int64_t>(found.samples.size(), width), out);
    return {found.samples.size(), found.sample_rate};
  }
};

[[maybe_unused]] const bool registered = Register<ReadAudio>() && Register<ReadIntegers>();

}  // namespace
}  // namespace asrkit
