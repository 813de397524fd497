// SpecAugment (Park et al. 2019), with the adaptive time masks of Park et al. 2020. It can
// also warp and filter the spectrum, as another voice and another microphone would.
//
// Each utterance has its own seed, so what happens to it does not depend on the rest of the batch.
#include <cmath>

#include "../kernel.h"
#include "../simd.h"

namespace asrkit {
namespace {

// SplitMix64. The distributions in <random> differ between standard libraries.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  // Returns an integer from 0 to `max_value`, both included.
  int64_t UpTo(int64_t max_value) {
    uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (z ^ z >> 31) % (max_value + 1);
  }

  // Returns a number from -1 to 1.
  double Signed() { return UpTo(1 << 24) / double{1 << 23} - 1; }

 private:
  uint64_t state_;
};

// Moves frame `from` to `to`, and stretches each side linearly. The first and last frames stay.
ASRKIT_VECTORIZED void Warp(const float* in, int64_t frames, int64_t bins, int64_t from, int64_t to,
                            float* out) {
  const int64_t last = frames - 1;
  for (int64_t t = 0; t < frames; ++t) {
    const double source =
        t < to ? 1.0 * t * from / to : from + 1.0 * (t - to) * (last - from) / (last - to);
    const int64_t left = std::min<int64_t>(source, last - 1);
    const float fraction = source - left, *pair = in + left * bins;
#pragma omp simd
    for (int64_t f = 0; f < bins; ++f) {
      out[t * bins + f] = (1 - fraction) * pair[f] + fraction * pair[bins + f];
    }
  }
}

class SpecAugment {
 public:
  static Signature Describe() {
    return {"AsrkitSpecAugment",
            {{"features", "float", "BTF"}, {"lengths", "int32", "B"}, {"seeds", "int64", "B"}},
            {{"augmented", "float", "BTF"}},
            {"freq_mask_count: int >= 0", "freq_mask_max_bins: int >= 0",
             "time_mask_count: int >= 0", "time_mask_max_frames: int >= 0",
             "time_mask_max_ratio: float", "time_masks_per_frame: float",
             "time_warp_max_frames: int >= 0", "freq_warp_bins: float", "filter_gain: float"}};
  }

  explicit SpecAugment(const Attrs& attrs)
      : freq_mask_count_(attrs.Int("freq_mask_count")),
        freq_mask_max_bins_(attrs.Int("freq_mask_max_bins")),
        time_mask_count_(attrs.Int("time_mask_count")),
        time_mask_max_frames_(attrs.Int("time_mask_max_frames")),
        time_warp_max_frames_(attrs.Int("time_warp_max_frames")),
        time_mask_max_ratio_(attrs.Float("time_mask_max_ratio")),
        time_masks_per_frame_(attrs.Float("time_masks_per_frame")),
        freq_warp_bins_(attrs.Float("freq_warp_bins")),
        filter_gain_(attrs.Float("filter_gain")) {
    Require(
        std::isfinite(freq_warp_bins_ + filter_gain_) && freq_warp_bins_ >= 0 && filter_gain_ >= 0,
        "freq_warp_bins and filter_gain must be finite, and at least 0");
    Require(0 <= time_mask_max_ratio_ && time_mask_max_ratio_ <= 1,
            "time_mask_max_ratio must be between 0 and 1");
    Require(0 <= time_masks_per_frame_ && time_masks_per_frame_ <= 1,
            "time_masks_per_frame must be between 0 and 1");
  }

  void Compute(Call& call) const {
    const int32_t* lengths = call.Lengths("lengths", 'T');
    const int64_t bins = call.Size('F'), stride = call.Size('T') * bins;
    float* augmented = call.Output<float>("augmented");
    for (int64_t row = 0; row < call.Size('B'); ++row) {
      const float* in = call.Input<float>("features") + row * stride;
      float* out = augmented + row * stride;
      Random random(call.Input<int64_t>("seeds")[row]);
      const int64_t written = WarpTime(in, lengths[row], bins, random, out) * bins;
      std::copy(in + written, in + stride, out + written);
      if (freq_warp_bins_ > 0 || filter_gain_ > 0)
        WarpAndFilterBins(lengths[row], bins, random, out);
      MaskFrequencies(lengths[row], bins, random, out);
      MaskTime(lengths[row], bins, random, out);
    }
  }

 private:
  // Writes the time-warped frames to `out`, and returns how many: 0 if there is no warp.
  int64_t WarpTime(const float* in, int64_t frames, int64_t bins, Random& random,
                   float* out) const {
    const int64_t max_shift = std::min(time_warp_max_frames_, (frames - 3) / 2);
    if (max_shift <= 0) return 0;
    const int64_t from = max_shift + 1 + random.UpTo(frames - 3 - 2 * max_shift);
    Warp(in, frames, bins, from, from - max_shift + random.UpTo(2 * max_shift), out);
    return frames;
  }

  // Shifts the frequency bins and adds an offset to each, in place. The shifts and the offsets are
  // sums of slow waves over the bins, and are the same in every frame.
  void WarpAndFilterBins(int64_t frames, int64_t bins, Random& random, float* out) const {
    const int64_t last = std::max<int64_t>(bins - 1, 1);
    std::vector<float> shifts(bins), offsets(bins, 2 * filter_gain_ * random.Signed());
    for (int wave = 1; wave <= 5; ++wave) {
      const double shift = wave <= 3 ? freq_warp_bins_ * random.Signed() / wave : 0;
      const double gain = filter_gain_ * random.Signed();
      for (int64_t f = 0; f < bins; ++f) {
        shifts[f] += shift * std::sin(kPi * wave * f / last);
        offsets[f] += gain * std::cos(kPi * wave * f / last);
      }
    }
    std::vector<float> frame(bins);
    for (int64_t t = 0; t < frames; ++t, out += bins) {
      std::copy_n(out, bins, frame.begin());
      for (int64_t f = 0; f < bins; ++f) {
        const float source = std::clamp<float>(f + shifts[f], 0, bins - 1);
        const int64_t low = source, high = std::min(low + 1, bins - 1);
        out[f] = frame[low] + (source - low) * (frame[high] - frame[low]) + offsets[f];
      }
    }
  }

  void MaskFrequencies(int64_t frames, int64_t bins, Random& random, float* out) const {
    for (int64_t i = 0; i < freq_mask_count_; ++i) {
      const int64_t width = random.UpTo(std::min(freq_mask_max_bins_, bins));
      const int64_t start = random.UpTo(bins - width);
      for (int64_t t = 0; t < frames; ++t) std::fill_n(out + t * bins + start, width, 0.f);
    }
  }

  void MaskTime(int64_t frames, int64_t bins, Random& random, float* out) const {
    const auto fraction = [&](float ratio) { return std::min<int64_t>(ratio * frames, frames); };
    const int64_t widest = std::min(time_mask_max_frames_, fraction(time_mask_max_ratio_));
    int64_t count = time_mask_count_;
    if (time_masks_per_frame_ > 0) count = std::min(count, fraction(time_masks_per_frame_));
    for (int64_t i = 0; i < count; ++i) {
      const int64_t width = random.UpTo(widest);
      std::fill_n(out + random.UpTo(frames - width) * bins, width * bins, 0.f);
    }
  }

  const int64_t freq_mask_count_, freq_mask_max_bins_;
  const int64_t time_mask_count_, time_mask_max_frames_, time_warp_max_frames_;
  const float time_mask_max_ratio_, time_masks_per_frame_, freq_warp_bins_, filter_gain_;
};

[[maybe_unused]] const bool registered = Register<SpecAugment>();

}  // namespace
}  // namespace asrkit
