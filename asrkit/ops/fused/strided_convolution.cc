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
        row_size(call.Size('T') * call.Size('I')),
        patch(call.Size('W') * call.Size('I')),
        step(stride * call.Size('I')),
        out(call.Size('O')),
        time(std::max<int64_t>(call.Size('T') - call.Size('W') + stride, 0) / stride),
        x(call.Input<float>("x")),
        kernel{call.Input<float>("kernel"), out} {}

  Matrix Patches(int64_t number) const { return {x + number * row_size, step}; }

  const int64_t batch, row_size, patch, step, out, time;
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
    const Layout layout(call, stride_);
    call.SetSize('U', layout.time);
    const Matrix bias{call.Input<float>("bias"), 0};
    float* y = call.Output<float>("y");
    for (int64_t b = 0; b < layout.batch; ++b, y += layout.time * layout.out) {
      Multiply({layout.time, layout.patch, layout.out, layout.Patches(b), layout.kernel, y,
                layout.out, bias},
               threads_);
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
    const Layout layout(call, stride_);
    Require(call.Size('U') == layout.time, "upstream must have the shape of the output");
    float *grad_x = call.Output<float>("by_x"), *grad_kernel = call.Output<float>("by_kernel");
    float* grad_bias = call.Output<float>("by_bias");
    std::fill_n(grad_x, layout.batch * layout.row_size, 0.f);
    std::fill_n(grad_kernel, layout.patch * layout.out, 0.f);
    std::fill_n(grad_bias, layout.out, 0.f);
    std::vector<float> patches(layout.time * layout.patch);
    for (int64_t b = 0; b < layout.batch; ++b, grad_x += layout.row_size) {
      const Matrix up{call.Input<float>("upstream") + b * layout.time * layout.out, layout.out};
      const Matrix x = layout.Patches(b).Transposed(), sum{grad_kernel, layout.out};
      AddRows(up.data, layout.time, layout.out, grad_bias);
      Multiply({layout.patch, layout.time, layout.out, x, up, grad_kernel, layout.out, sum},
               threads_);
      Multiply({layout.time, layout.out, layout.patch, up, layout.kernel.Transposed(),
                patches.data(), layout.patch},
               threads_);
      for (int64_t t = 0; t < layout.time; ++t) {
        AddRows(&patches[t * layout.patch], 1, layout.patch, grad_x + t * layout.step);
      }
    }
  }
};

[[maybe_unused]] const bool registered = Register<StridedConvolution>() && Register<Gradient>();

}  // namespace
}  // namespace asrkit
