// Layer normalisation of the last axis. The gradient op computes the mean and variance again.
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
    inverse_stddev = 1 / std::sqrt(squares / size + 1e-5f);
  }

  float mean, inverse_stddev;
};

ASRKIT_VECTORIZED void Normalize(const float* x, int64_t rows, int64_t size, const float* scale,
                                 const float* bias, float* y) {
  for (int64_t row = 0; row < rows; ++row, x += size, y += size) {
    const Moments m(x, size);
#pragma omp simd
    for (int64_t i = 0; i < size; ++i)
      y[i] = (x[i] - m.mean) * m.inverse_stddev * scale[i] + bias[i];
  }
}

ASRKIT_VECTORIZED void Backward(const float* x, const float* up, int64_t rows, int64_t size,
                                const float* scale, float* grad_x, float* grad_scale,
                                float* grad_bias) {
  for (int64_t row = 0; row < rows; ++row, x += size, up += size, grad_x += size) {
    const Moments m(x, size);
    float shift = 0, stretch = 0;
#pragma omp simd reduction(+ : shift, stretch)
    for (int64_t i = 0; i < size; ++i) {
      const float along = up[i] * (x[i] - m.mean) * m.inverse_stddev;
      shift += up[i] * scale[i];
      stretch += along * scale[i];
      grad_scale[i] += along;
      grad_bias[i] += up[i];
    }
    shift /= size;
    stretch *= m.inverse_stddev / size;
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) {
      grad_x[i] = m.inverse_stddev * (up[i] * scale[i] - shift - (x[i] - m.mean) * stretch);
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
    float* grad_x = call.Output<float>("by_x");
    std::vector<float> grad_weights(2 * size);
    ParallelSum(rows, 8 * rows * size, threads_, grad_weights.data(), 2 * size,
                [&](int64_t begin, int64_t end, float* sums) {
                  const int64_t at = begin * size;
                  Backward(x + at, up + at, end - begin, size, scale, grad_x + at, sums,
                           sums + size);
                });
    std::copy_n(grad_weights.begin(), size, call.Output<float>("by_scale"));
    std::copy_n(grad_weights.begin() + size, size, call.Output<float>("by_bias"));
  }
};

[[maybe_unused]] const bool registered = Register<LayerNorm>() && Register<LayerNormGradient>();

}  // namespace
}  // namespace asrkit
