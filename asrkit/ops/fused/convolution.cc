// A 3x3 convolution over time and frequency, then a bias and a ReLU.
//
// The inputs of a few output frames at a time are copied out as patches, one row for each
// position, which makes the convolution a matrix product.
#include "fused.h"

namespace asrkit {
namespace {

// Output frames `begin` to `end` of one utterance.
struct Block {
  int64_t row, begin, end;
};

// The stride, on both axes, and the frames of zeros before and after the input. Frequency always
// has one bin of zeros on each side.
struct Window {
  int64_t stride, before, after;
};

// The sizes of one call, whose input is [batch, time, bins, in], and its division into blocks.
struct Layout : Window {
  Layout(const Call& call, Window window)
      : Window(window),
        time(call.Size('T')),
        bins(call.Size('F')),
        in(call.Size('I')),
        out(call.Size('O')),
        new_time(std::max<int64_t>(before + time + after - 3 + stride, 0) / stride),
        new_bins((bins + stride - 1) / stride),
        patch(9 * in),
        block_time(std::max<int64_t>(240 / std::max<int64_t>(new_bins, 1), 1)),
        blocks_in_row(new_time / block_time + 1),
        blocks(call.Size('B') * blocks_in_row),
        cost(call.Size('B') * new_time * new_bins * patch * out),
        lengths(call.Lengths("lengths", 'T')) {}

  Block BlockAt(int64_t number) const {
    const int64_t begin = number % blocks_in_row * block_time;
    return {number / blocks_in_row, begin, std::min(begin + block_time, new_time)};
  }
  int64_t Positions(Block block) const { return (block.end - block.begin) * new_bins; }
  int64_t OutputOf(Block block) const {
    return (block.row * new_time + block.begin) * new_bins * out;
  }

  // Calls `use(place in the patches, place in x, count)` for each run of values that the block
  // reads in valid input frames from `first` to `end`.
  template <class Use>
  void ForEachRun(Block block, int64_t first, int64_t end, Use use) const {
    for (int64_t t = block.begin; t < block.end; ++t) {
      for (int64_t tap = 0; tap < 3; ++tap) {
        const int64_t frame = stride * t + tap - before;
        if (frame < first || frame >= std::min<int64_t>(end, lengths[block.row])) continue;
        for (int64_t f = 0; f < new_bins; ++f) {
          const int64_t left = stride * f - 1;
          const int64_t low = std::max<int64_t>(left, 0), high = std::min(left + 3, bins);
          use(((t - block.begin) * new_bins + f) * patch + (3 * tap + low - left) * in,
              ((block.row * time + frame) * bins + low) * in, (high - low) * in);
        }
      }
    }
  }

  const int64_t time, bins, in, out, new_time, new_bins, patch;
  const int64_t block_time, blocks_in_row, blocks, cost;
  const int32_t* const lengths;
};

// Returns a block's input patches, [positions, 9 * in], which are stored in `scratch`.
ASRKIT_VECTORIZED Matrix Patches(const Layout& layout, Block block, const float* x,
                                 std::vector<float>& scratch) {
  scratch.assign(layout.Positions(block) * layout.patch, 0);
  layout.ForEachRun(block, 0, layout.time, [&](int64_t to, int64_t from, int64_t count) {
    if (count == 3) {  // One channel. A constant size inlines the copy, which is cheaper.
      std::memcpy(&scratch[to], x + from, 3 * sizeof *x);
    } else {
      std::memcpy(&scratch[to], x + from, count * sizeof *x);
    }
  });
  return {scratch.data(), layout.patch};
}

// Returns a block's gradient before the ReLU, [positions, out], which is stored in `scratch`.
ASRKIT_VECTORIZED Matrix ReluGradient(const Layout& layout, Block block, const float* y,
                                      const float* up, std::vector<float>& scratch) {
  const int64_t first = layout.OutputOf(block), count = layout.Positions(block) * layout.out;
  scratch.resize(count);
  float* grad = scratch.data();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float value = up[first + i];
    grad[i] = y[first + i] > 0 ? value : 0;
  }
  return {grad, layout.out};
}

ASRKIT_VECTORIZED void Relu(float* y, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) y[i] = y[i] < 0 ? 0 : y[i];
}

// Sets the gradient of input frames `first` to `end` to the sum over the patches that read them.
ASRKIT_VECTORIZED void AddPatches(const Layout& layout, Block block, int64_t first, int64_t end,
                                  const float* patches, float* grad_x) {
  std::fill_n(grad_x + (block.row * layout.time + first) * layout.bins * layout.in,
              (end - first) * layout.bins * layout.in, 0.f);
  layout.ForEachRun(block, first, end, [&](int64_t from, int64_t to, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) grad_x[to + i] += patches[from + i];
  });
}

class Convolution : protected Threaded {
 public:
  static Signature Describe() {
    return {"AsrkitConvolution",
            {{"x", "float", "BTFI"},
             {"lengths", "int32", "B"},
             {"kernel", "float", "33IO"},
             {"bias", "float", "O"}},
            {{"y", "float", "BUGO"}},
            {"stride: int >= 1", "before: int >= 0", "after: int >= 0", "threads: int >= 1"}};
  }

  explicit Convolution(const Attrs& attrs)
      : Threaded(attrs), window_{attrs.Int("stride"), attrs.Int("before"), attrs.Int("after")} {
    Require(window_.stride <= 2 && window_.before <= 1 && window_.after <= 1,
            "the stride must be 1 or 2, with at most one frame of zeros on each side");
  }

  void Compute(Call& call) const {
    const Layout layout(call, window_);
    call.SetSize('U', layout.new_time);
    call.SetSize('G', layout.new_bins);
    const Matrix kernel{call.Input<float>("kernel"), layout.out},
        bias{call.Input<float>("bias"), 0};
    const float* x = call.Input<float>("x");
    float* y = call.Output<float>("y");
    ParallelSpans(layout.blocks, layout.cost, threads_, [&](int64_t number, int64_t end) {
      for (std::vector<float> scratch; number < end; ++number) {
        const Block block = layout.BlockAt(number);
        float* out = y + layout.OutputOf(block);
        Multiply({layout.Positions(block), layout.patch, layout.out,
                  Patches(layout, block, x, scratch), kernel, out, layout.out, bias});
        Relu(out, layout.Positions(block) * layout.out);
      }
    });
  }

 protected:
  static Signature DescribeGradient(const std::string& name, const std::vector<Port>& outputs) {
    return GradientOf(Describe(), name, outputs, Describe().outputs);
  }

  Layout GradientLayout(const Call& call) const {
    const Layout layout(call, window_);
    Require(call.Size('U') == layout.new_time && call.Size('G') == layout.new_bins,
            "upstream must have the shape of the output");
    return layout;
  }

 private:
  const Window window_;
};

// The gradients of the weights and of the input are separate ops, because the first layer needs
// only this one.
struct WeightGradient : Convolution {
  using Convolution::Convolution;

  static Signature Describe() {
    return DescribeGradient("WeightGradient",
                            {{"by_kernel", "float", "33IO"}, {"by_bias", "float", "O"}});
  }

  void Compute(Call& call) const {
    const Layout layout = GradientLayout(call);
    const float *x = call.Input<float>("x"), *y = call.Input<float>("y");
    const float* up = call.Input<float>("upstream");
    const int64_t size = layout.patch * layout.out;
    std::vector<float> grad_weights(size + layout.out);
    ParallelSum(
        layout.blocks, layout.cost, threads_, grad_weights.data(), grad_weights.size(),
        [&](int64_t number, int64_t end, float* sums) {
          for (std::vector<float> scratch, grad_scratch; number < end; ++number) {
            const Block block = layout.BlockAt(number);
            const Matrix patches = Patches(layout, block, x, scratch).Transposed();
            const Matrix grad = ReluGradient(layout, block, y, up, grad_scratch),
                         sum{sums, layout.out};
            const int64_t count = layout.Positions(block);
            Multiply({layout.patch, count, layout.out, patches, grad, sums, layout.out, sum});
            AddRows(grad.data, count, layout.out, sums + size);
          }
        });
    std::copy_n(grad_weights.begin(), size, call.Output<float>("by_kernel"));
    std::copy_n(grad_weights.begin() + size, layout.out, call.Output<float>("by_bias"));
  }
};

struct InputGradient : Convolution {
  using Convolution::Convolution;

  static Signature Describe() {
    return DescribeGradient("InputGradient", {{"by_x", "float", "BTFI"}});
  }

  void Compute(Call& call) const {
    const Layout layout = GradientLayout(call);
    const float *y = call.Input<float>("y"), *up = call.Input<float>("upstream");
    const Matrix kernel = Matrix{call.Input<float>("kernel"), layout.out}.Transposed();
    float* grad_x = call.Output<float>("by_x");
    ParallelSpans(layout.blocks, layout.cost, threads_, [&](int64_t number, int64_t last) {
      for (std::vector<float> scratch, patches; number < last; ++number) {
        // Of two blocks that read an input frame, the later writes it, and redoes the other's part.
        Block block = layout.BlockAt(number);
        const int64_t first = std::max<int64_t>(layout.stride * block.begin - layout.before, 0);
        const bool is_last = (number + 1) % layout.blocks_in_row == 0;
        const int64_t end = is_last
                                ? layout.time
                                : std::min(layout.stride * block.end - layout.before, layout.time);
        block.begin = std::max<int64_t>(block.begin - 2 / layout.stride, 0);
        patches.resize(layout.Positions(block) * layout.patch);
        Multiply({layout.Positions(block), layout.out, layout.patch,
                  ReluGradient(layout, block, y, up, scratch), kernel, patches.data(),
                  layout.patch});
        AddPatches(layout, block, first, end, patches.data(), grad_x);
      }
    });
  }
};

[[maybe_unused]] const bool registered =
    Register<Convolution>() && Register<WeightGradient>() && Register<InputGradient>();

}  // namespace
}  // namespace asrkit
