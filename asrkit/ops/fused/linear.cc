// A linear layer, x @ kernel + bias, and its gradients.
#include "fused.h"

namespace asrkit {
namespace {

struct Linear : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return {"AsrkitLinear",
            {{"x", "float", "BTI"}, {"kernel", "float", "IO"}, {"bias", "float", "O"}},
            {{"y", "float", "BTO"}},
            {"threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const int64_t rows = call.Size('B') * call.Size('T'), in = call.Size('I'), out = call.Size('O');
    const Matrix x{call.Input<float>("x"), in}, kernel{call.Input<float>("kernel"), out};
    const Matrix bias{call.Input<float>("bias"), 0};
    Multiply({rows, in, out, x, kernel, call.Output<float>("y"), out, bias}, threads_);
  }
};

struct LinearGradient : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return GradientOf(
        Linear::Describe(), "Gradient",
        {{"by_x", "float", "BTI"}, {"by_kernel", "float", "IO"}, {"by_bias", "float", "O"}});
  }

  void Compute(Call& call) const {
    const int64_t rows = call.Size('B') * call.Size('T'), in = call.Size('I'), out = call.Size('O');
    const Matrix x{call.Input<float>("x"), in}, kernel{call.Input<float>("kernel"), out};
    const Matrix up{call.Input<float>("upstream"), out};
    ParallelSum(rows, rows * out, threads_, call.Output<float>("by_bias"), out,
                [&](int64_t begin, int64_t end, float* sum) {
                  AddRows(up.From(begin, 0).data, end - begin, out, sum);
                });
    Multiply({in, rows, out, x.Transposed(), up, call.Output<float>("by_kernel"), out}, threads_);
    Multiply({rows, out, in, up, kernel.Transposed(), call.Output<float>("by_x"), in}, threads_);
  }
};

[[maybe_unused]] const bool registered = Register<Linear>() && Register<LinearGradient>();

}  // namespace
}  // namespace asrkit
