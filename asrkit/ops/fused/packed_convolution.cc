// The middle of a Conformer's convolution module, over rows that lie end to end: a gated linear
// unit, a centred depthwise convolution, a scale and bias, and swish. ../_packed.py defines it.
#include "fused.h"

namespace asrkit {
namespace {

constexpr int64_t kChannels = 256;  // At a time, so that a window stays in the first-level cache.

// Some channels of one row. Each pointer is at the first of them.
struct Part {
  int64_t length, dim, taps, channels;
  const float *x, *kernel, *scale, *bias;
  float* y;
};

ASRKIT_VECTORIZED void Convolve(const Part& p) {
  const int64_t reach = p.taps / 2;
  std::vector<float> gated(p.taps * kChannels);  // Frame t is in slot t % taps.
  float sums[kChannels];
  for (int64_t t = -reach; t < p.length; ++t) {
    if (t + reach < p.length) {
      const float* x = p.x + (t + reach) * 2 * p.dim;
      float* slot = &gated[(t + reach) % p.taps * kChannels];
#pragma omp simd
      for (int64_t i = 0; i < p.channels; ++i) slot[i] = x[i] * Sigmoid(x[p.dim + i]);
    }
    if (t < 0) continue;
    std::fill_n(sums, kChannels, 0.f);
    for (int64_t at = std::max<int64_t>(t - reach, 0); at <= t + reach && at < p.length; ++at) {
      const float *slot = &gated[at % p.taps * kChannels],
                  *tap = p.kernel + (at - t + reach) * p.dim;
#pragma omp simd
      for (int64_t i = 0; i < p.channels; ++i) sums[i] += slot[i] * tap[i];
    }
    float* y = p.y + t * p.dim;
#pragma omp simd
    for (int64_t i = 0; i < p.channels; ++i) {
      const float z = sums[i] * p.scale[i] + p.bias[i];
      y[i] = z * Sigmoid(z);
    }
  }
}

struct PackedConvolution : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return {"AsrkitPackedConvolution",
            {{"lengths", "int32", "B"},
             {"x", "float", "1NG"},
             {"kernel", "float", "1KD1"},
             {"scale", "float", "D"},
             {"bias", "float", "D"}},
            {{"y", "float", "1ND"}},
            {"threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const int64_t batch = call.Size('B'), dim = call.Size('D'), taps = call.Size('K');
    Require(call.Size('G') == 2 * dim, "x must be twice as wide as the kernel");
    Require(taps % 2 == 1, "the kernel's size must be odd");
    const int32_t* lengths = call.Lengths("lengths", 'N');
    std::vector<int64_t> starts{0};
    for (int64_t row = 0; row < batch; ++row) starts.push_back(starts.back() + lengths[row]);
    Require(starts.back() == call.Size('N'), "the lengths must add up to the number of frames");
    const float *x = call.Input<float>("x"), *kernel = call.Input<float>("kernel");
    const float *scale = call.Input<float>("scale"), *bias = call.Input<float>("bias");
    float* y = call.Output<float>("y");
    const int64_t parts = (dim + kChannels - 1) / kChannels;
    ParallelFor(batch * parts, starts.back() * dim * taps, threads_, [&](int64_t number) {
      const int64_t row = number / parts, first = number % parts * kChannels;
      Convolve({lengths[row], dim, taps, std::min(kChannels, dim - first),
                x + starts[row] * 2 * dim + first, kernel + first, scale + first, bias + first,
                y + starts[row] * dim + first});
    });
  }
};

[[maybe_unused]] const bool registered = Register<PackedConvolution>();

}  // namespace
}  // namespace asrkit
