// The CTC loss (Graves et al. 2006) and its gradient.
//
// An alignment moves through the states blank, label 0, blank, label 1, ..., blank. The loss op
// also returns how likely each state is at each frame, from which the gradient follows directly.
#include <cmath>

#include "../simd.h"
#include "loss.h"

namespace asrkit {
namespace {

// Returns the class that a state emits: the blank in even states, a label in odd ones.
int32_t ClassOf(const int32_t* labels, int64_t state) {
  return state % 2 ? labels[state / 2] : kBlank;
}

// Returns log(e^a + e^b + e^c). Sums grow with the length, so they are doubles. What is added to
// the largest is below ln 3, so a float will do for that.
inline double LogAdd(double a, double b, double c) {
  const double ab = a > b ? a : b, top = ab > c ? ab : c;
  return top + Log(Exp(a - top) + Exp(b - top) + Exp(c - top));
}

// Returns the log likelihood, from `log_probs` [frames, states]. If an alignment exists, it writes
// each state's posterior at each frame to `occupancy`, whose rows are `stride` apart.
ASRKIT_VECTORIZED double ForwardBackward(const float* log_probs, const int32_t* labels,
                                         int64_t frames, int64_t states, float* occupancy,
                                         int64_t stride) {
  // skip[s] is 0 where state s may follow state s - 2: between two different labels.
  std::vector<double> skips(states + 2, kImpossible);
  double* skip = skips.data();
  for (int64_t s = 3; s < states; s += 2) {
    if (labels[s / 2] != labels[s / 2 - 1]) skip[s] = 0;
  }

  // Each row starts with two impossible states, and there is a row for "before the first frame".
  const int64_t width = states + 2;
  std::vector<double> forward((frames + 1) * width, kImpossible);
  forward[2] = 0;
  for (int64_t t = 0; t < frames; ++t) {
    const double* before = &forward[t * width + 2];
    double* now = &forward[(t + 1) * width + 2];
    const float* emit = log_probs + t * states;
#pragma omp simd
    for (int64_t s = 0; s < states; ++s) {
      now[s] = LogAdd(before[s], before[s - 1], before[s - 2] + skip[s]) + emit[s];
    }
  }
  const double total = LogAdd(forward.back(), forward[forward.size() - 2], kImpossible);
  if (total < kImpossible / 2) return -INFINITY;

  std::vector<double> later(width, kImpossible), current(width, kImpossible);
  later[states - 1] = 0;
  for (int64_t t = frames - 1; t >= 0; --t) {
    const double* alpha = &forward[(t + 1) * width + 2];
    const double* after = later.data();
    double* now = current.data();
    const float* emit = log_probs + t * states;
#pragma omp simd
    for (int64_t s = 0; s < states; ++s) {
      const double beta = LogAdd(after[s], after[s + 1], after[s + 2] + skip[s + 2]);
      occupancy[t * stride + s] = Exp(alpha[s] + beta - total);
      now[s] = beta + emit[s];
    }
    later.swap(current);
  }
  return total;
}

class CtcLoss {
 public:
  static Signature Describe() {
    return {"AsrkitCtcLoss",
            LossPorts("BTV"),
            {{"loss", "float", "B"}, {"normalizers", "float", "BT"}, {"occupancy", "float", "BTS"}},
            {"threads: int"}};
  }

  explicit CtcLoss(const Attrs& attrs) : threads_(attrs.Int("threads")) {}

  void Compute(Call& call) const {
    const LossInputs in(call);
    const int64_t max_states = 2 * in.max_labels + 1, all_frames = in.batch * in.max_frames;
    call.SetSize('S', max_states);
    float* loss = call.Output<float>("loss");
    float* normalizers = call.Output<float>("normalizers");
    float* occupancy = call.Output<float>("occupancy");
    std::fill_n(normalizers, all_frames, 0.f);
    std::fill_n(occupancy, all_frames * max_states, 0.f);

    const int64_t cost = all_frames * (in.vocabulary + 8 * max_states);
    ParallelFor(in.batch, cost, threads_, [&](int64_t row) {
      const int64_t frames = in.frame_lengths[row], states = 2 * int64_t{in.label_lengths[row]} + 1;
      const int64_t first = row * in.max_frames;
      std::vector<float> log_probs(frames * states);
      for (int64_t t = 0; t < frames; ++t) {
        const float* logits = in.logits + (first + t) * in.vocabulary;
        const float normalizer = normalizers[first + t] = LogNormalizer(logits, in.vocabulary);
        for (int64_t s = 0; s < states; ++s) {
          log_probs[t * states + s] =
              std::max<float>(logits[ClassOf(in.LabelsOf(row), s)] - normalizer, kImpossible);
        }
      }
      loss[row] = -ForwardBackward(log_probs.data(), in.LabelsOf(row), frames, states,
                                   occupancy + first * max_states, max_states);
    });
  }

 private:
  const int threads_;
};

class CtcLossGradient {
 public:
  static Signature Describe() {
    return {"AsrkitCtcLossGradient",
            LossPorts("BTV", {{"upstream", "float", "B"},
                              {"normalizers", "float", "BT"},
                              {"occupancy", "float", "BTS"}}),
            {{"gradient", "float", "BTV"}},
            {"threads: int"}};
  }

  explicit CtcLossGradient(const Attrs& attrs) : threads_(attrs.Int("threads")) {}

  void Compute(Call& call) const {
    const LossInputs in(call);
    const int64_t max_states = call.Size('S'), all_frames = in.batch * in.max_frames;
    Require(max_states == 2 * in.max_labels + 1, "occupancy does not match the labels");
    const float* upstream = call.Input<float>("upstream");
    const float* normalizers = call.Input<float>("normalizers");
    const float* occupancy = call.Input<float>("occupancy");
    float* gradient = call.Output<float>("gradient");

    ParallelFor(in.batch, all_frames * in.vocabulary, threads_, [&](int64_t row) {
      const int64_t states = 2 * int64_t{in.label_lengths[row]} + 1;
      for (int64_t frame = row * in.max_frames; frame < (row + 1) * in.max_frames; ++frame) {
        const float* posteriors = occupancy + frame * max_states;
        float* out = gradient + frame * in.vocabulary;
        float total = 0;  // 1, or 0 in padding and where no alignment exists.
        for (int64_t s = 0; s < states; ++s) total += posteriors[s];
        if (total == 0) {
          std::fill_n(out, in.vocabulary, 0.f);
          continue;
        }
        ScaledSoftmax(in.logits + frame * in.vocabulary, in.vocabulary, normalizers[frame],
                      upstream[row] * total, out);
        for (int64_t s = 0; s < states; ++s) {
          out[ClassOf(in.LabelsOf(row), s)] -= upstream[row] * posteriors[s];
        }
      }
    });
  }

 private:
  const int threads_;
};

[[maybe_unused]] const bool registered = Register<CtcLoss>() && Register<CtcLossGradient>();

}  // namespace
}  // namespace asrkit
