// The convolutions of a depthwise-separable subsampling by 8, a few frames at a time.
//
// One after the other, they would write 16 times as much as they return, and then read it again.
// ../_separable_subsampling.py defines the op.
#include "fused.h"

namespace asrkit {
namespace {

constexpr int64_t kTile = 12;  // Output frames at a time.

int64_t Halved(int64_t size) { return (size + 1) / 2; }

// Frames of [bins, channels], with a bin of zeros before and after each.
class Frames {
 public:
  Frames(int64_t count, int64_t bins, int64_t channels)
      : channels_(channels), stride_((bins + 2) * channels), values_(count * stride_) {}

  float* operator[](int64_t frame) { return &values_[frame * stride_ + channels_]; }
  void Clear(int64_t frame) { std::fill_n(&values_[frame * stride_], stride_, 0.f); }

 private:
  const int64_t channels_, stride_;
  std::vector<float> values_;
};

// The two functions below write `bins` bins of one frame. `rows` are the three frames that a 3x3
// window with stride 2 reads, and each has a zero bin on either side.

// Convolves one channel into many, and applies a ReLU.
ASRKIT_VECTORIZED void Expand(const float* const rows[3], const float* kernel, const float* bias,
                              int64_t bins, int64_t channels, float* out) {
  for (int64_t bin = 0; bin < bins; ++bin, out += channels) {
    float x[9];
    for (int k = 0; k < 9; ++k) x[k] = rows[k / 3][2 * bin - 1 + k % 3];
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      float sum = bias[c];
#pragma GCC unroll 9
      for (int k = 0; k < 9; ++k) sum += x[k] * kernel[k * channels + c];
      out[c] = sum < 0 ? 0 : sum;
    }
  }
}

ASRKIT_VECTORIZED void Depthwise(const float* const rows[3], const float* kernel, const float* bias,
                                 int64_t bins, int64_t channels, float* out) {
  for (int64_t bin = 0; bin < bins; ++bin, out += channels) {
    const float* x[9];
    for (int k = 0; k < 9; ++k) x[k] = rows[k / 3] + (2 * bin - 1 + k % 3) * channels;
#pragma omp simd
    for (int64_t c = 0; c < channels; ++c) {
      float sum = bias[c];
#pragma GCC unroll 9
      for (int k = 0; k < 9; ++k) sum += x[k][c] * kernel[k * channels + c];
      out[c] = sum;
    }
  }
}

ASRKIT_VECTORIZED void Relu(const float* x, int64_t count, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = x[i] < 0 ? 0 : x[i];
}

// The weights and sizes of one call. Stage 0 is the features, and each later one halves both axes.
struct Inputs {
  explicit Inputs(const Call& call)
      : channels(call.Size('C')),
        bins{call.Size('F'), (call.Size('F') + 1) / 2, (call.Size('F') + 3) / 4,
             (call.Size('F') + 7) / 8},
        kernels(call.Input<float>("kernels")),
        biases(call.Input<float>("biases")),
        pointwise_kernels(call.Input<float>("pointwise_kernels")),
        pointwise_biases(call.Input<float>("pointwise_biases")) {}

  const float* Kernel(int stage) const { return kernels + (stage - 1) * 9 * channels; }
  const float* Bias(int stage) const { return biases + (stage - 1) * channels; }

  // Applies the pointwise convolution that ends stage 2 or 3 to some frames.
  void Pointwise(int stage, const float* x, int64_t frames, float* out) const {
    const Matrix kernel{pointwise_kernels + (stage - 2) * channels * channels, channels};
    const Matrix bias{pointwise_biases + (stage - 2) * channels, 0};
    Multiply(
        {frames * bins[stage], channels, channels, {x, channels}, kernel, out, channels, bias});
  }

  const int64_t channels, bins[4];
  const float *const kernels, *const biases, *const pointwise_kernels, *const pointwise_biases;
};

// Computes tiles of output frames, in buffers that stay in the cache.
class Tiler {
 public:
  explicit Tiler(const Inputs& in)
      : in_(in),
        features_(3, in.bins[0], 1),
        first_(3, in.bins[1], in.channels),
        second_(2 * kTile + 1, in.bins[2], in.channels),
        depthwise_((2 * kTile + 1) * in.bins[2] * in.channels),
        pointwise_(depthwise_.size()) {}

  // Writes `count` frames from `begin` on, of a row of `length` features.
  void Run(const float* x, int64_t length, int64_t begin, int64_t count, float* out) {
    // The frames of stage 2 that the tile reads are those from `origin`, where they exist.
    const int64_t origin = 2 * begin - 1, from = std::max<int64_t>(origin, 0);
    const int64_t to = std::min(2 * (begin + count), Halved(Halved(length)));
    const int64_t channels = in_.channels, size = in_.bins[2] * channels;
    for (int64_t t = from; t < to; ++t) {
      for (int64_t at = t == from ? 2 * t - 1 : 2 * t; at <= 2 * t + 1; ++at) First(x, length, at);
      const float* rows[] = {first_[Slot(2 * t - 1)], first_[Slot(2 * t)], first_[Slot(2 * t + 1)]};
      Depthwise(rows, in_.Kernel(2), in_.Bias(2), in_.bins[2], channels,
                &depthwise_[(t - from) * size]);
    }
    in_.Pointwise(2, depthwise_.data(), to - from, pointwise_.data());
    for (int64_t t = origin; t < 2 * (begin + count); ++t) {
      if (t < from || t >= to) {
        second_.Clear(t - origin);
      } else {
        Relu(&pointwise_[(t - from) * size], size, second_[t - origin]);
      }
    }
    for (int64_t t = 0; t < count; ++t) {
      const float* rows[] = {second_[2 * t], second_[2 * t + 1], second_[2 * t + 2]};
      Depthwise(rows, in_.Kernel(3), in_.Bias(3), in_.bins[3], channels,
                &depthwise_[t * in_.bins[3] * channels]);
    }
    in_.Pointwise(3, depthwise_.data(), count, out);
    Relu(out, count * in_.bins[3] * channels, out);
  }

 private:
  static int64_t Slot(int64_t frame) { return (frame + 3) % 3; }

  // Puts frame `t` of stage 1 in its slot.
  void First(const float* x, int64_t length, int64_t t) {
    if (t < 0 || t >= Halved(length)) return first_.Clear(Slot(t));
    for (int64_t k = 0, at = 2 * t - 1; k < 3; ++k, ++at) {
      features_.Clear(k);
      if (at >= 0 && at < length) std::copy_n(x + at * in_.bins[0], in_.bins[0], features_[k]);
    }
    const float* rows[] = {features_[0], features_[1], features_[2]};
    Expand(rows, in_.Kernel(1), in_.Bias(1), in_.bins[1], in_.channels, first_[Slot(t)]);
  }

  const Inputs& in_;
  Frames features_, first_, second_;
  std::vector<float> depthwise_, pointwise_;
};

struct SeparableSubsampling : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return {"AsrkitSeparableSubsampling",
            {{"x", "float", "BTF"},
             {"lengths", "int32", "B"},
             {"kernels", "float", "333C"},
             {"biases", "float", "3C"},
             {"pointwise_kernels", "float", "2CC"},
             {"pointwise_biases", "float", "2C"}},
            {{"y", "float", "BSGC"}},
            {"threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const Inputs in(call);
    Require(in.bins[0] > 0 && in.channels > 0, "there must be at least one bin and one channel");
    const int64_t time = call.Size('T'), frames = (time + 7) / 8, size = in.bins[3] * in.channels;
    call.SetSize('S', frames);
    call.SetSize('G', in.bins[3]);
    const float* x = call.Input<float>("x");
    const int32_t* lengths = call.Lengths("lengths", 'T');
    float* y = call.Output<float>("y");
    std::vector<std::pair<int64_t, int64_t>> tiles;  // Each one's row and first frame.
    for (int64_t row = 0; row < call.Size('B'); ++row) {
      const int64_t valid = (lengths[row] + 7) / 8;
      for (int64_t begin = 0; begin < valid; begin += kTile) tiles.emplace_back(row, begin);
      std::fill_n(y + (row * frames + valid) * size, (frames - valid) * size, 0.f);
    }
    const int64_t count = tiles.size(), workers = std::min<int64_t>(threads_, count);
    ParallelFor(workers, count * kTile * size * in.channels, threads_, [&](int64_t worker) {
      Tiler tiler(in);
      for (int64_t tile = worker; tile < count; tile += workers) {
        const auto [row, begin] = tiles[tile];
        const int64_t height = std::min(kTile, (lengths[row] + 7) / 8 - begin);
        tiler.Run(x + row * time * in.bins[0], lengths[row], begin, height,
                  y + (row * frames + begin) * size);
      }
    });
  }
};

[[maybe_unused]] const bool registered = Register<SeparableSubsampling>();

}  // namespace
}  // namespace asrkit
