// Band-limited resampling with a Kaiser-windowed sinc.
#pragma once

#include <cmath>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <vector>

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

// Returns the filter between two rates, which is cached.
std::shared_ptr<const Filter> FilterBetween(int64_t from, int64_t to) {
  constexpr size_t kMaxFilters = 64;
  // Never destroyed, since other threads may still be resampling when the process ends.
  static auto& mutex = *new std::mutex;
  static auto& filters = *new std::map<std::pair<int64_t, int64_t>, std::shared_ptr<const Filter>>;
  const std::lock_guard lock(mutex);
  if (filters.size() > kMaxFilters) filters.clear();
  std::shared_ptr<const Filter>& filter = filters[{from, to}];
  if (!filter) filter = std::make_shared<Filter>(from, to);
  return filter;
}

}  // namespace
}  // namespace asrkit
