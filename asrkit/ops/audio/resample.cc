// Band-limited resampling with a Kaiser-windowed sinc, from a rate per utterance to a common one.
// Speed perturbation is the same thing: the audio is said to have a slightly different rate.
#include <cmath>
#include <mutex>
#include <numeric>

#include "../kernel.h"
#include "../simd.h"

namespace asrkit {
namespace {

constexpr int64_t kMinRate = 1000, kMaxRate = 768000;
// Flat to 0.86 of the lower Nyquist frequency, and 80 dB down from 1.02 of it.
constexpr double kZeroCrossings = 32, kCutoff = 0.94, kKaiserBeta = 7.86;

double BesselI0(double x) {
  double sum = 1, term = 1;
  for (int k = 1; term > 1e-12; ++k) sum += term *= x * x / (4 * k * k);
  return sum;
}

// A polyphase filter. Output sample i lies at input position i * down / up, so there are `up`
// distinct phases.
struct Filter {
  Filter(int64_t from, int64_t to) : up(to / std::gcd(from, to)), down(from / std::gcd(from, to)) {
    const double scale = std::min(1.0, 1.0 * up / down), gain = 1 / BesselI0(kKaiserBeta);
    half_width = 4 * std::ceil(kZeroCrossings / scale / 4);  // A whole number of vectors.
    for (int64_t phase = 0; phase < up; ++phase) {
      for (int64_t tap = 1 - half_width; tap <= half_width; ++tap) {
        const double offset = tap - 1.0 * phase / up, angle = kPi * kCutoff * scale * offset;
        const double window =
            BesselI0(kKaiserBeta * std::sqrt(1 - std::pow(offset / half_width, 2)));
        const double sinc = angle == 0 ? 1 : std::sin(angle) / angle;
        taps.push_back(kCutoff * scale * sinc * window * gain);
      }
    }
  }

  const int64_t up, down;
  int64_t half_width;
  std::vector<float> taps;  // [up, 2 * half_width]
};

// Returns the dot product, where `size` is a multiple of 8. It is written out because a compiler's
// own reduction takes longer than so short a loop.
inline float Dot(const float* a, const float* b, int64_t size) {
  typedef float Eight __attribute__((vector_size(32), aligned(4), may_alias));
  typedef float Four __attribute__((vector_size(16)));
  const Eight *left = reinterpret_cast<const Eight*>(a), *right = reinterpret_cast<const Eight*>(b);
  Eight sum = left[0] * right[0];
#pragma GCC unroll 4
  for (int64_t i = 1; i < size / 8; ++i) sum += left[i] * right[i];
  const Four half = Four{sum[0], sum[1], sum[2], sum[3]} + Four{sum[4], sum[5], sum[6], sum[7]};
  return (half[0] + half[2]) + (half[1] + half[3]);
}

ASRKIT_VECTORIZED void Apply(const Filter& filter, const float* in, int64_t in_length, float* out,
                             int64_t out_length) {
  const int64_t width = 2 * filter.half_width;
  const int64_t stride = filter.down / filter.up, phase_stride = filter.down % filter.up;
  std::vector<float> padded(in_length + width);
  std::copy_n(in, in_length, padded.begin() + filter.half_width - 1);
  for (int64_t i = 0, position = 0, phase = 0; i < out_length; ++i) {
    out[i] = Dot(&filter.taps[phase * width], &padded[position], width);
    position += stride;
    phase += phase_stride;
    if (phase >= filter.up) phase -= filter.up, ++position;
  }
}

void CheckRate(int64_t rate) {
  Require(kMinRate <= rate && rate <= kMaxRate, "a sample rate must be between ", kMinRate, " and ",
          kMaxRate, " Hz, but is ", rate);
}

class Resample {
 public:
  static Signature Describe() {
    return {"AsrkitResample",
            {{"samples", "float", "BN"}, {"lengths", "int32", "B"}, {"rates", "int32", "B"}},
            {{"resampled", "float", "BM"}, {"new_lengths", "int32", "B"}},
            {"new_rate: int"}};
  }

  explicit Resample(const Attrs& attrs) : new_rate_(attrs.Int("new_rate")) { CheckRate(new_rate_); }

  void Compute(Call& call) const {
    const int32_t* lengths = call.Lengths("lengths", 'N');
    const int32_t* rates = call.Input<int32_t>("rates");
    int32_t* new_lengths = call.Output<int32_t>("new_lengths");
    int64_t longest = 0;
    for (int64_t row = 0; row < call.Size('B'); ++row) {
      CheckRate(rates[row]);
      const int64_t length = lengths[row] * new_rate_ / rates[row];
      Require(length <= INT32_MAX, "the resampled audio would have over 2^31 samples");
      longest = std::max(longest, length);
      new_lengths[row] = length;
    }
    call.SetSize('M', longest);
    float* resampled = call.Output<float>("resampled");
    for (int64_t row = 0; row < call.Size('B'); ++row) {
      const float* in = call.Input<float>("samples") + row * call.Size('N');
      float* out = resampled + row * longest;
      if (rates[row] == new_rate_) {
        std::copy_n(in, lengths[row], out);
      } else {
        Apply(*FilterFrom(rates[row]), in, lengths[row], out, new_lengths[row]);
      }
      std::fill(out + new_lengths[row], out + longest, 0.f);
    }
  }

 private:
  // Returns the filter from `rate` to the op's rate, which is cached.
  std::shared_ptr<const Filter> FilterFrom(int32_t rate) const {
    constexpr size_t kMaxFilters = 64;
    const std::lock_guard lock(mutex_);
    if (filters_.size() > kMaxFilters) filters_.clear();
    std::shared_ptr<const Filter>& filter = filters_[rate];
    if (!filter) filter = std::make_shared<Filter>(rate, new_rate_);
    return filter;
  }

  const int64_t new_rate_;
  mutable std::mutex mutex_;
  mutable std::map<int32_t, std::shared_ptr<const Filter>> filters_;
};

[[maybe_unused]] const bool registered = Register<Resample>();

}  // namespace
}  // namespace asrkit
