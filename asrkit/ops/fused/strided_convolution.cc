// A convolution over time with a stride and no padding, then a bias.
//
// The frames under the kernel lie side by side in memory. So the input, read as rows that overlap,
// is already the matrix to multiply.
#include "fused.h"

namespace asrkit {
namespace {

struct Layout {
  Layout(const Call& call, int64_t stride)
      : batch(call.Size('B')),
        row(call.Size('T') * call.Size('I')),
        patch(call.Size('W') * call.Size('I')),
        step(stride * call.Size('I')),
        out(call.Size('O')),
        time(std::max<int64_t>(call.Size('T') - call.Size('W') + stride, 0) / stride),
        x(call.Input<float>("x")),
        kernel{call.Input<float>("kernel"), out} {}

  Matrix Patches(int64_t number) const { return {x + number * row, step}; }

  const int64_t batch, row, patch, step, out, time;
  const float* const x;
  const Matrix kernel;
};

class StridedConvolution : protected Threaded {
 public:
  static Signature Describe() {
    return {"AsrkitStridedConvolution",
            {{"x", "float", "BTI"}, {"kernel", "float", "WIO"}, {"bias", "float", "O"}},
            {{"y", "float", "BUO"}},
            {"stride: int >= 1", "threads: int >= 1"}};
  }

  explicit StridedConvolution(const Attrs& attrs) : Threaded(attrs), stride_(attrs.Int("stride")) {}

  void Compute(Call& call) const {
    const Layout at(call, stride_);
    call.SetSize('U', at.time);
    const Matrix bias{call.Input<float>("bias"), 0};
    float* y = call.Output<float>("y");
    for (int64_t b = 0; b < at.batch; ++b, y += at.time * at.out) {
      Multiply({at.time, at.patch, at.out, at.Patches(b), at.kernel, y, at.out, bias}, threads_);
    }
  }

 protected:
  const int64_t stride_;
};

struct Gradient : StridedConvolution {
  using StridedConvolution::StridedConvolution;

  static Signature Describe() {
    return GradientOf(
        StridedConvolution::Describe(), "Gradient",
        {{"by_x", "float", "BTI"}, {"by_kernel", "float", "WIO"}, {"by_bias", "float", "O"}});
  }

  void Compute(Call& call) const {
    const Layout at(call, stride_);
    Require(call.Size('U') == at.time, "upstream must have the shape of the output");
    float *by_x = call.Output<float>("by_x"), *by_kernel = call.Output<float>("by_kernel");
    float* by_bias = call.Output<float>("by_bias");
    std::fill_n(by_x, at.batch * at.row, 0.f);
    std::fill_n(by_kernel, at.patch * at.out, 0.f);
    std::fill_n(by_bias, at.out, 0.f);
    std::vector<float> patches(at.time * at.patch);
    for (int64_t b = 0; b < at.batch; ++b, by_x += at.row) {
      const Matrix up{call.Input<float>("upstream") + b * at.time * at.out, at.out};
      const Matrix x = at.Patches(b).Transposed(), sum{by_kernel, at.out};
      AddRows(up.data, at.time, at.out, by_bias);
      Multiply({at.patch, at.time, at.out, x, up, by_kernel, at.out, sum}, threads_);
      Multiply({at.time, at.out, at.patch, up, at.kernel.Transposed(), patches.data(), at.patch},
               threads_);
      for (int64_t t = 0; t < at.time; ++t) {
        AddRows(&patches[t * at.patch], 1, at.patch, by_x + t * at.step);
      }
    }
  }
};

[[maybe_unused]] const bool registered = Register<StridedConvolution>() && Register<Gradient>();

}  // namespace
}  // namespace asrkit
