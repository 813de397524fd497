// Reads, decodes and pads a batch of audio files. Several channels are averaged.
//
// The decoder is the libsndfile that the soundfile package ships, loaded at run time, so that the
// build needs no system library, and Python and C++ decode alike.
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernel.h"

namespace asrkit {
namespace {

struct Sndfile {
  struct Info {  // SF_INFO
    int64_t frames;
    int sample_rate, channels, format, sections, seekable;
  };
  static constexpr int kRead = 0x10, kContainerMask = 0x0FFF0000, kFlac = 0x170000;

  explicit Sndfile(const std::string& path) {
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    Require(library, "cannot load ", path, ": reinstall the soundfile package");
    const auto find = [&](auto& function, const char* name) {
      function = reinterpret_cast<std::decay_t<decltype(function)>>(dlsym(library, name));
      Require(function, path, " is not libsndfile: it has no ", name);
    };
    find(open, "sf_open");
    find(read_frames, "sf_readf_float");
    find(close, "sf_close");
  }

  void* (*open)(const char* path, int mode, Info*);
  int64_t (*read_frames)(void* file, float* interleaved, int64_t frames);
  int (*close)(void* file);
};

template <class... Parts>
Error BadFile(const std::string& path, const Parts&... reason) {
  return Error(TF_DATA_LOSS, Concat("cannot read ", path, ": ", reason...));
}

struct Recording {
  std::vector<float> samples;
  int sample_rate;
};

Recording Read(const Sndfile& sndfile, const std::string& path) {
  Sndfile::Info info = {};
  const std::unique_ptr<void, int (*)(void*)> file(
      sndfile.open(path.c_str(), Sndfile::kRead, &info), sndfile.close);
  if (!file) {
    // libsndfile keeps the cause in a global, which another thread may have overwritten.
    throw BadFile(path, access(path.c_str(), R_OK) ? std::strerror(errno)
                                                   : "it is damaged, or not a supported format");
  }

  // Read in blocks: the length in a header can be absent or false.
  constexpr int64_t kBlockFrames = 1 << 14;
  std::vector<float> block(kBlockFrames * info.channels), samples;
  while (const int64_t frames = sndfile.read_frames(file.get(), block.data(), kBlockFrames)) {
    if (samples.size() + frames > INT32_MAX) throw BadFile(path, "it has over 2^31 samples");
    if (info.channels > 1) {
      for (int64_t i = 0; i < frames; ++i) {
        const float* frame = &block[i * info.channels];
        block[i] = std::accumulate(frame, frame + info.channels, 0.f) / info.channels;
      }
    }
    samples.insert(samples.end(), block.begin(), block.begin() + frames);
  }
  // Other formats' lengths are taken from the size of the file, or are estimates.
  const bool exact = (info.format & Sndfile::kContainerMask) == Sndfile::kFlac;
  if (exact && info.frames != INT64_MAX && static_cast<int64_t>(samples.size()) < info.frames) {
    throw BadFile(path, "it is damaged after ", samples.size(), " of ", info.frames, " samples");
  }
  int broken = 0;
  for (const float sample : samples) broken |= !std::isfinite(sample);
  if (broken) throw BadFile(path, "it has samples that are NaN or infinite");
  return {std::move(samples), info.sample_rate};
}

class ReadAudio {
 public:
  static Signature Describe() {
    return {"AsrkitReadAudio",
            {{"paths", "string", "B"}},
            {{"samples", "float", "BN"}, {"lengths", "int32", "B"}, {"rates", "int32", "B"}},
            {"libsndfile: string"},
            /*stateful=*/true};
  }

  explicit ReadAudio(const Attrs& attrs) : sndfile_(attrs.String("libsndfile")) {}

  void Compute(Call& call) const {
    std::vector<Recording> recordings;
    size_t longest = 0;
    for (const std::string& path : call.Strings("paths")) {
      recordings.push_back(Read(sndfile_, path));
      longest = std::max(longest, recordings.back().samples.size());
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

 private:
  const Sndfile sndfile_;
};

[[maybe_unused]] const bool registered = Register<ReadAudio>();

}  // namespace
}  // namespace asrkit
