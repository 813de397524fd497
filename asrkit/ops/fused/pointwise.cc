// Swish, GELU and dropout.
#include <cmath>

#include "fused.h"

namespace asrkit {
namespace {

// Calls `work(at, count)` on pieces of the values. The pieces are the same for any number of
// threads, because a loop's last few values may be rounded in another way.
void InPieces(const Call& call, int threads, const std::function<void(int64_t, int64_t)>& work) {
  constexpr int64_t kPiece = 1 << 14;
  const int64_t size = call.Size('B') * call.Size('T') * call.Size('D');
  ParallelFor((size + kPiece - 1) / kPiece, 4 * size, threads,
              [&](int64_t i) { work(i * kPiece, std::min(kPiece, size - i * kPiece)); });
}

// An activation is x times a gate of x.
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

// Its gate is the normal distribution, to 1e-7, by Abramowitz and Stegun's formula 26.2.17.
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
ASRKIT_VECTORIZED void Backward(const float* x, const float* up, int64_t count, float* by_x) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    by_x[i] = up[i] * (Gate::At(x[i]).gate + x[i] * Gate::At(x[i]).slope);
  }
}

inline uint32_t Hash(uint32_t x) {
  x = (x ^ x >> 16) * 0x21f0aaad;
  return (x ^ x >> 15) * 0x735a2d97;
}

template <bool kAdds>
ASRKIT_VECTORIZED void Drop(const float* x, const float* onto, uint32_t count, uint32_t first,
                            uint32_t key, uint32_t least, float scale, float* y) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float kept =
        x[i] * (Hash(Hash(first + static_cast<uint32_t>(i)) ^ key) >= least ? scale : 0.f);
    y[i] = kAdds ? onto[i] + kept : kept;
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
    InPieces(call, threads_,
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
    float* by_x = call.Output<float>("by_x");
    InPieces(call, threads_,
             [&](int64_t at, int64_t count) { Backward<Gate>(x + at, up + at, count, by_x + at); });
  }
};

// It is its own gradient, so no mask is stored.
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
      : Threaded(attrs), least_(attrs.Int("least")), scale_(attrs.Float("scale")) {}

  void Compute(Call& call) const {
    const auto key = [&](int i) {
      const uint64_t seed = call.Input<int64_t>("seed")[i];
      return Hash(Hash(seed) + (seed >> 32));
    };
    const uint32_t first = key(0), second = key(1);
    const float *x = call.Input<float>("x"), *onto = kAdds ? call.Input<float>("onto") : x;
    float* y = call.Output<float>("y");
    InPieces(call, threads_, [&](int64_t at, int64_t count) {
      Drop<kAdds>(x + at, onto + at, count, first + at, second, least_, scale_, y + at);
    });
  }

 private:
  const uint32_t least_;
  const float scale_;
};

[[maybe_unused]] const bool registered =
    Register<Activation<Swish>>() && Register<Gradient<Swish>>() && Register<Activation<Gelu>>() &&
    Register<Gradient<Gelu>>() && Register<Dropout<false>>() && Register<Dropout<true>>();

}  // namespace
}  // namespace asrkit
