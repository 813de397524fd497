// Swish, GELU and dropout.
#include <cmath>

#include "fused.h"

namespace asrkit {
namespace {

// Calls `work(at, count)` in parallel on chunks of the values. The chunks are the same for any
// number of threads, because a loop's last few values may be rounded in another way.
void ForEachChunk(const Call& call, int threads,
                  const std::function<void(int64_t, int64_t)>& work) {
  constexpr int64_t kChunk = 1 << 14;
  const int64_t size = call.Size('B') * call.Size('T') * call.Size('D');
  ParallelFor((size + kChunk - 1) / kChunk, 4 * size, threads,
              [&](int64_t i) { work(i * kChunk, std::min(kChunk, size - i * kChunk)); });
}

// A gate's value and derivative at x. Each activation here is x times such a gate.
struct Gated {
  float gate, slope;
};

struct Swish {
  static constexpr char kName[] = "AsrkitSwish";

  static Gated At(float x) {
    const float gate = Sigmoid(x);
    return {gate, gate * (1 - gate)};
  }
};

// GELU's gate is the normal CDF, here to 1e-7, by Abramowitz and Stegun's formula 26.2.17.
struct Gelu {
  static constexpr char kName[] = "AsrkitGelu";

  static Gated At(float x) {
    const float density = 0.3989422804f * Exp(-0.5f * x * x);
    const float t = 1 / (1 + 0.2316419f * std::abs(x));
    float series = 1.330274429f * t - 1.821255978f;
    series = series * t + 1.781477937f;
    series = series * t - 0.356563782f;
    series = series * t + 0.319381530f;
    const float tail = density * series * t;
    return {x < 0 ? tail : 1 - tail, density};
  }
};

template <class Gate>
ASRKIT_VECTORIZED void Activate(const float* x, int64_t count, float* y) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) y[i] = x[i] * Gate::At(x[i]).gate;
}

template <class Gate>
ASRKIT_VECTORIZED void Backward(const float* x, const float* up, int64_t count, float* grad_x) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    grad_x[i] = up[i] * (Gate::At(x[i]).gate + x[i] * Gate::At(x[i]).slope);
  }
}

inline uint32_t Hash(uint32_t x) {
  x = (x ^ x >> 16) * 0x21f0aaad;
  return (x ^ x >> 15) * 0x735a2d97;
}

// Scales each value whose position hashes to at least `threshold`, and zeroes the others. With
// kAdds, it then adds `residual`.
template <bool kAdds>
ASRKIT_VECTORIZED void Drop(const float* x, const float* residual, uint32_t count, uint32_t first,
                            uint32_t key, uint32_t threshold, float scale, float* y) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float kept =
        x[i] * (Hash(Hash(first + static_cast<uint32_t>(i)) ^ key) >= threshold ? scale : 0.f);
    y[i] = kAdds ? residual[i] + kept : kept;
  }
}

template <class Gate>
struct Activation : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return {Gate::kName, {{"x", "float", "BTD"}}, {{"y", "float", "BTD"}}, {"threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const float* x = call.Input<float>("x");
    float* y = call.Output<float>("y");
    ForEachChunk(call, threads_,
                 [&](int64_t at, int64_t count) { Activate<Gate>(x + at, count, y + at); });
  }
};

template <class Gate>
struct Gradient : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return GradientOf(Activation<Gate>::Describe(), "Gradient", {{"by_x", "float", "BTD"}});
  }

  void Compute(Call& call) const {
    const float *x = call.Input<float>("x"), *up = call.Input<float>("upstream");
    float* grad_x = call.Output<float>("by_x");
    ForEachChunk(call, threads_, [&](int64_t at, int64_t count) {
      Backward<Gate>(x + at, up + at, count, grad_x + at);
    });
  }
};

// Dropout, with kAdds followed by a residual sum. Its gradient is dropout with the same seed, so no
// mask is stored.
template <bool kAdds>
class Dropout : Threaded {
 public:
  static Signature Describe() {
    std::vector<Port> inputs = {{"x", "float", "BTD"}, {"seed", "int64", "2"}};
    if (kAdds) inputs.push_back({"onto", "float", "BTD"});
    return {kAdds ? "AsrkitAddDropped" : "AsrkitDropout",
            inputs,
            {{"y", "float", "BTD"}},
            {"least: int >= 0", "scale: float", "threads: int >= 1"}};
  }

  explicit Dropout(const Attrs& attrs)
      : Threaded(attrs), threshold_(attrs.Int("least")), scale_(attrs.Float("scale")) {}

  void Compute(Call& call) const {
    const auto key = [&](int i) {
      const uint64_t seed = call.Input<int64_t>("seed")[i];
      return Hash(Hash(seed) + (seed >> 32));
    };
    const uint32_t first = key(0), second = key(1);
    const float *x = call.Input<float>("x"), *residual = kAdds ? call.Input<float>("onto") : x;
    float* y = call.Output<float>("y");
    ForEachChunk(call, threads_, [&](int64_t at, int64_t count) {
      Drop<kAdds>(x + at, residual + at, count, first + at, second, threshold_, scale_, y + at);
    });
  }

 private:
  const uint32_t threshold_;
  const float scale_;
};

[[maybe_unused]] const bool registered =
    Register<Activation<Swish>>() && Register<Gradient<Swish>>() && Register<Activation<Gelu>>() &&
    Register<Gradient<Gelu>>() && Register<Dropout<false>>() && Register<Dropout<true>>();

}  // namespace
}  // namespace asrkit
