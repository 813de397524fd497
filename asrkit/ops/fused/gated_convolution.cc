// A gated linear unit, then a depthwise convolution over time that reads the padding as zeros.
#include "fused.h"

namespace asrkit {
namespace {

struct Sizes {
  int64_t time, dim, taps, before;
};

// Returns the gated linear unit's output, [time + taps - 1, dim], padded with zeros so that frame
// t's window starts at row t.
std::vector<float> Gated(const Sizes& s, const float* x, int64_t length) {
  std::vector<float> gated((s.time + s.taps - 1) * s.dim);
  for (int64_t t = 0; t < length; ++t, x += 2 * s.dim) {
    float* out = &gated[(s.before + t) * s.dim];
#pragma omp simd
    for (int64_t i = 0; i < s.dim; ++i) out[i] = x[i] * Sigmoid(x[s.dim + i]);
  }
  return gated;
}

// Adds to `out` [dim] the elementwise products of `count` rows of `a` with those of `b`.
void AddProducts(const float* a, const float* b, int64_t b_stride, int64_t count, int64_t dim,
                 float* out) {
  int64_t k = 0;
  for (; k + 4 <= count; k += 4, a += 4 * dim, b += 4 * b_stride) {
#pragma omp simd
    for (int64_t i = 0; i < dim; ++i) {
      out[i] = out[i] + a[i] * b[i] + a[dim + i] * b[b_stride + i] +
               a[2 * dim + i] * b[2 * b_stride + i] + a[3 * dim + i] * b[3 * b_stride + i];
    }
  }
  for (; k < count; ++k, a += dim, b += b_stride) {
#pragma omp simd
    for (int64_t i = 0; i < dim; ++i) out[i] += a[i] * b[i];
  }
}

ASRKIT_VECTORIZED void Forward(const Sizes& s, const float* x, int64_t length, const float* kernel,
                               float* y) {
  const std::vector<float> gated = Gated(s, x, length);
  std::fill_n(y, s.time * s.dim, 0.f);
  for (int64_t t = 0; t < s.time; ++t) {
    AddProducts(&gated[t * s.dim], kernel, s.dim, s.taps, s.dim, y + t * s.dim);
  }
}

ASRKIT_VECTORIZED void Backward(const Sizes& s, const float* x, int64_t length, const float* kernel,
                                const float* up, float* grad_x, float* grad_kernel) {
  constexpr int64_t kCachedFrames = 16;
  const std::vector<float> gated = Gated(s, x, length);
  for (int64_t t = 0; t < s.time; t += kCachedFrames) {
    for (int64_t k = 0; k < s.taps; ++k) {
      AddProducts(&gated[(t + k) * s.dim], up + t * s.dim, s.dim,
                  std::min(kCachedFrames, s.time - t), s.dim, grad_kernel + k * s.dim);
    }
  }
  std::fill_n(grad_x, s.time * 2 * s.dim, 0.f);
  for (int64_t t = 0; t < length; ++t, x += 2 * s.dim, grad_x += 2 * s.dim) {
    const int64_t last = t + s.before, first = std::max<int64_t>(last - s.taps + 1, 0);
    AddProducts(up + first * s.dim, kernel + (last - first) * s.dim, -s.dim,
                std::min(last + 1, s.time) - first, s.dim, grad_x);
#pragma omp simd
    for (int64_t i = 0; i < s.dim; ++i) {
      const float gate = Sigmoid(x[s.dim + i]);
      grad_x[i] *= gate;
      grad_x[s.dim + i] = grad_x[i] * x[i] * (1 - gate);
    }
  }
}

class GatedConvolution : protected Threaded {
 public:
  static Signature Describe() {
    return {"AsrkitGatedConvolution",
            {{"x", "float", "BTG"}, {"lengths", "int32", "B"}, {"kernel", "float", "1KD1"}},
            {{"y", "float", "BTD"}},
            {"before: int >= 0", "threads: int >= 1"}};
  }

  explicit GatedConvolution(const Attrs& attrs) : Threaded(attrs), before_(attrs.Int("before")) {}

  void Compute(Call& call) const {
    const Sizes s = SizesOf(call);
    const float *x = call.Input<float>("x"), *kernel = call.Input<float>("kernel");
    const int32_t* lengths = call.Lengths("lengths", 'T');
    const int64_t batch = call.Size('B'), size = s.time * s.dim;
    float* y = call.Output<float>("y");
    ParallelFor(batch, batch * size * s.taps, threads_, [&](int64_t row) {
      Forward(s, x + 2 * row * size, lengths[row], kernel, y + row * size);
    });
  }

 protected:
  Sizes SizesOf(const Call& call) const {
    Require(call.Size('G') == 2 * call.Size('D'), "x must be twice as wide as the kernel");
    Require(before_ < call.Size('K'), "before must be less than the kernel's size");
    return {call.Size('T'), call.Size('D'), call.Size('K'), before_};
  }

 private:
  const int64_t before_;
};

struct GatedConvolutionGradient : GatedConvolution {
  using GatedConvolution::GatedConvolution;

  static Signature Describe() {
    return GradientOf(GatedConvolution::Describe(), "Gradient",
                      {{"by_x", "float", "BTG"}, {"by_kernel", "float", "1KD1"}});
  }

  void Compute(Call& call) const {
    const Sizes s = SizesOf(call);
    const float *x = call.Input<float>("x"), *kernel = call.Input<float>("kernel");
    const float* up = call.Input<float>("upstream");
    const int32_t* lengths = call.Lengths("lengths", 'T');
    const int64_t batch = call.Size('B'), size = s.time * s.dim;
    float* grad_x = call.Output<float>("by_x");
    ParallelSum(batch, 2 * batch * size * s.taps, threads_, call.Output<float>("by_kernel"),
                s.taps * s.dim, [&](int64_t begin, int64_t end, float* grad_kernel) {
                  for (int64_t row = begin; row < end; ++row) {
                    Backward(s, x + 2 * row * size, lengths[row], kernel, up + row * size,
                             grad_x + 2 * row * size, grad_kernel);
                  }
                });
  }
};

[[maybe_unused]] const bool registered =
    Register<GatedConvolution>() && Register<GatedConvolutionGradient>();

}  // namespace
}  // namespace asrkit
