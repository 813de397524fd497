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

// The stride is over both axes. The zeros are over time: frequency has one on each side.
struct Window {
  int64_t stride, before, after;
};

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

ASRKIT_VECTORIZED Matrix Patches(const Layout& at, Block block, const float* x,
                                 std::vector<float>& room) {
  room.assign(at.Positions(block) * at.patch, 0);
  at.ForEachRun(block, 0, at.time, [&](int64_t to, int64_t from, int64_t count) {
    if (count == 3) {  // The features themselves. A call would cost more than the copy.
      std::memcpy(&room[to], x + from, 3 * sizeof *x);
    } else {
      std::memcpy(&room[to], x + from, count * sizeof *x);
    }
  });
  return {room.data(), at.patch};
}

// The gradient before the ReLU.
ASRKIT_VECTORIZED Matrix Passed(const Layout& at, Block block, const float* y, const float* up,
                                std::vector<float>& room) {
  const int64_t first = at.OutputOf(block), count = at.Positions(block) * at.out;
  room.resize(count);
  float* passed = room.data();
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float value = up[first + i];
    passed[i] = y[first + i] > 0 ? value : 0;
  }
  return {passed, at.out};
}

ASRKIT_VECTORIZED void Relu(float* y, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) y[i] = y[i] < 0 ? 0 : y[i];
}

ASRKIT_VECTORIZED void AddPatches(const Layout& at, Block block, int64_t first, int64_t end,
                                  const float* patches, float* by_x) {
  std::fill_n(by_x + (block.row * at.time + first) * at.bins * at.in,
              (end - first) * at.bins * at.in, 0.f);
  at.ForEachRun(block, first, end, [&](int64_t from, int64_t to, int64_t count) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) by_x[to + i] += patches[from + i];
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
    const Layout at(call, window_);
    call.SetSize('U', at.new_time);
    call.SetSize('G', at.new_bins);
    const Matrix kernel{call.Input<float>("kernel"), at.out}, bias{call.Input<float>("bias"), 0};
    const float* x = call.Input<float>("x");
    float* y = call.Output<float>("y");
    ParallelSpans(at.blocks, at.cost, threads_, [&](int64_t number, int64_t end) {
      for (std::vector<float> room; number < end; ++number) {
        const Block block = at.BlockAt(number);
        float* out = y + at.OutputOf(block);
        Multiply({at.Positions(block), at.patch, at.out, Patches(at, block, x, room), kernel, out,
                  at.out, bias});
        Relu(out, at.Positions(block) * at.out);
      }
    });
  }

 protected:
  static Signature DescribeGradient(const std::string& name, const std::vector<Port>& outputs) {
    return GradientOf(Describe(), name, outputs, Describe().outputs);
  }

  Layout GradientLayout(const Call& call) const {
    const Layout at(call, window_);
    Require(call.Size('U') == at.new_time && call.Size('G') == at.new_bins,
            "upstream must have the shape of the output");
    return at;
  }

 private:
  const Window window_;
};

// The two gradients are apart, because the first layer needs only this one.
struct WeightGradient : Convolution {
  using Convolution::Convolution;

  static Signature Describe() {
    return DescribeGradient("WeightGradient",
                            {{"by_kernel", "float", "33IO"}, {"by_bias", "float", "O"}});
  }

  void Compute(Call& call) const {
    const Layout at = GradientLayout(call);
    const float *x = call.Input<float>("x"), *y = call.Input<float>("y");
    const float* up = call.Input<float>("upstream");
    const int64_t size = at.patch * at.out;
    std::vector<float> both(size + at.out);
    ParallelSum(at.blocks, at.cost, threads_, both.data(), both.size(),
                [&](int64_t number, int64_t end, float* sums) {
                  for (std::vector<float> room, other_room; number < end; ++number) {
                    const Block block = at.BlockAt(number);
                    const Matrix patches = Patches(at, block, x, room).Transposed();
                    const Matrix passed = Passed(at, block, y, up, other_room), sum{sums, at.out};
                    const int64_t count = at.Positions(block);
                    Multiply({at.patch, count, at.out, patches, passed, sums, at.out, sum});
                    AddRows(passed.data, count, at.out, sums + size);
                  }
                });
    std::copy_n(both.begin(), size, call.Output<float>("by_kernel"));
    std::copy_n(both.begin() + size, at.out, call.Output<float>("by_bias"));
  }
};

struct InputGradient : Convolution {
  using Convolution::Convolution;

  static Signature Describe() {
    return DescribeGradient("InputGradient", {{"by_x", "float", "BTFI"}});
  }

  void Compute(Call& call) const {
    const Layout at = GradientLayout(call);
    const float *y = call.Input<float>("y"), *up = call.Input<float>("upstream");
    const Matrix kernel = Matrix{call.Input<float>("kernel"), at.out}.Transposed();
    float* by_x = call.Output<float>("by_x");
    ParallelSpans(at.blocks, at.cost, threads_, [&](int64_t number, int64_t last) {
      for (std::vector<float> room, patches; number < last; ++number) {
        // Of two blocks that read an input frame, the later writes it, and redoes the other's part.
        Block block = at.BlockAt(number);
        const int64_t first = std::max<int64_t>(at.stride * block.begin - at.before, 0);
        const bool is_last = (number + 1) % at.blocks_in_row == 0;
        const int64_t end =
            is_last ? at.time : std::min(at.stride * block.end - at.before, at.time);
        block.begin = std::max<int64_t>(block.begin - 2 / at.stride, 0);
        patches.resize(at.Positions(block) * at.patch);
        Multiply({at.Positions(block), at.out, at.patch, Passed(at, block, y, up, room), kernel,
                  patches.data(), at.patch});
        AddPatches(at, block, first, end, patches.data(), by_x);
      }
    });
  }
};

[[maybe_unused]] const bool registered =
    Register<Convolution>() && Register<WeightGradient>() && Register<InputGradient>();

}  // namespace
}  // namespace asrkit
