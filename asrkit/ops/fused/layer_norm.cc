// Layer normalisation of the last axis. The gradient works the moments out again.
#include <cmath>

#include "fused.h"

namespace asrkit {
namespace {

struct Moments {
  Moments(const float* x, int64_t size) {
    float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < size; ++i) sum += x[i];
    mean = sum / size;
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < size; ++i) squares += (x[i] - mean) * (x[i] - mean);
    gain = 1 / std::sqrt(squares / size + 1e-5f);
  }

  float mean, gain;
};

ASRKIT_VECTORIZED void Normalize(const float* x, int64_t rows, int64_t size, const float* scale,
                                 const float* bias, float* y) {
  for (int64_t row = 0; row < rows; ++row, x += size, y += size) {
    const Moments m(x, size);
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) y[i] = (x[i] - m.mean) * m.gain * scale[i] + bias[i];
  }
}

ASRKIT_VECTORIZED void Backward(const float* x, const float* up, int64_t rows, int64_t size,
                                const float* scale, float* by_x, float* by_scale, float* by_bias) {
  for (int64_t row = 0; row < rows; ++row, x += size, up += size, by_x += size) {
    const Moments m(x, size);
    float shift = 0, stretch = 0;
#pragma omp simd reduction(+ : shift, stretch)
    for (int64_t i = 0; i < size; ++i) {
      const float along = up[i] * (x[i] - m.mean) * m.gain;
      shift += up[i] * scale[i];
      stretch += along * scale[i];
      by_scale[i] += along;
      by_bias[i] += up[i];
    }
    shift /= size;
    stretch *= m.gain / size;
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) {
      by_x[i] = m.gain * (up[i] * scale[i] - shift - (x[i] - m.mean) * stretch);
    }
  }
}

struct LayerNorm : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return {"AsrkitLayerNorm",
            {{"x", "float", "BTD"}, {"scale", "float", "D"}, {"bias", "float", "D"}},
            {{"y", "float", "BTD"}},
            {"threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const int64_t rows = call.Size('B') * call.Size('T'), size = call.Size('D');
    const float *x = call.Input<float>("x"), *scale = call.Input<float>("scale");
    const float* bias = call.Input<float>("bias");
    float* y = call.Output<float>("y");
    ParallelSpans(rows, 4 * rows * size, threads_, [&](int64_t begin, int64_t end) {
      Normalize(x + begin * size, end - begin, size, scale, bias, y + begin * size);
    });
  }
};

struct LayerNormGradient : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return GradientOf(
        LayerNorm::Describe(), "Gradient",
        {{"by_x", "float", "BTD"}, {"by_scale", "float", "D"}, {"by_bias", "float", "D"}});
  }

  void Compute(Call& call) const {
    const int64_t rows = call.Size('B') * call.Size('T'), size = call.Size('D');
    const float *x = call.Input<float>("x"), *scale = call.Input<float>("scale");
    const float* up = call.Input<float>("upstream");
    float* by_x = call.Output<float>("by_x");
    std::vector<float> both(2 * size);
    ParallelSum(rows, 8 * rows * size, threads_, both.data(), 2 * size,
                [&](int64_t begin, int64_t end, float* sums) {
                  const int64_t at = begin * size;
                  Backward(x + at, up + at, end - begin, size, scale, by_x + at, sums, sums + size);
                });
    std::copy_n(both.begin(), size, call.Output<float>("by_scale"));
    std::copy_n(both.begin() + size, size, call.Output<float>("by_bias"));
  }
};

[[maybe_unused]] const bool registered = Register<LayerNorm>() && Register<LayerNormGradient>();

}  // namespace
}  // namespace asrkit
