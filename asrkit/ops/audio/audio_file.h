// Decodes audio, for the index and for the batches alike. Nothing here needs TensorFlow.
//
// The decoder is the libsndfile that the soundfile package ships, loaded at run time, so that the
// build needs no system library. flac.h has a shortcut.
#pragma once

#include <memory>
#include <vector>

#include "bytes.h"

namespace asrkit {

// libsndfile does not know the format. Another decoder may.
struct UnknownFormat : Unreadable {
  UnknownFormat() : Unreadable("it is damaged, or not a supported format") {}
};

// Where an utterance is in its file. A negative number means "no record" or "all".
struct Clip {
  int64_t record = -1;  // The offset of a TFRecord, whose `audio` or `frames` is read.
  int64_t start = -1, count = -1;
  int64_t channel = -1;  // All channels are averaged.
};

struct Recording {
  std::vector<float> samples;
  int sample_rate = 0;
};

struct Measurement {
  int64_t num_samples = 0;
  int sample_rate = 0, channels = 0;
  std::string damage;  // If there is any, parts of the file may still be readable.
};

struct Sndfile;

// Both methods throw Unreadable, and may be called from many threads.
class Decoder {
 public:
  explicit Decoder(const std::string& libsndfile);

  // Stored features come as they are: 80 values a frame, and so 8,000 a second.
  Recording Read(const Bytes& file, const Clip& clip) const;
  // Decodes all of a file, in constant memory.
  Measurement Measure(const Bytes& file) const;

 private:
  std::shared_ptr<const Sndfile> sndfile_;
};

}  // namespace asrkit
