// The transducer loss (Graves 2012) and its gradient.
//
// At node (t, u), u labels have been emitted and frame t is read. A blank moves to (t + 1, u) and a
// label to (t, u + 1). The loss op also returns how likely each move is, so only the gradient op
// has an output as large as the logits.
#include <cmath>

#include "../simd.h"
#include "loss.h"

namespace asrkit {
namespace {

// The log probability, or the posterior, of each of the two moves out of a node.
struct Moves {
  float blank, label;
};

double LogAdd(double a, double b) { return std::max(a, b) + Log(1 + Exp(-std::abs(a - b))); }

// Returns the log likelihood, and turns `moves` [frames, nodes] from log probabilities into
// posteriors, in place. Its rows are `stride` apart.
double ForwardBackward(int64_t frames, int64_t nodes, Moves* moves, int64_t stride) {
  if (frames == 0) return nodes == 1 ? 0 : -INFINITY;
  std::vector<double> forward(frames * nodes);
  for (int64_t t = 0; t < frames; ++t) {
    for (int64_t u = 0; u < nodes; ++u) {
      const int64_t node = t * nodes + u, move = t * stride + u;
      const double via_blank = t ? forward[node - nodes] + moves[move - stride].blank : kImpossible;
      const double via_label = u ? forward[node - 1] + moves[move - 1].label : kImpossible;
      forward[node] = node ? LogAdd(via_blank, via_label) : 0;
    }
  }
  const double total = forward.back() + moves[(frames - 1) * stride + nodes - 1].blank;
  const bool impossible = total < kImpossible / 2;

  std::vector<double> backward(nodes + 1, kImpossible);  // One frame's worth, updated in place.
  backward[nodes - 1] = 0;
  for (int64_t t = frames - 1; t >= 0; --t) {
    for (int64_t u = nodes - 1; u >= 0; --u) {
      Moves& move = moves[t * stride + u];
      const double via_blank = move.blank + backward[u], via_label = move.label + backward[u + 1];
      const double reached = forward[t * nodes + u] - total;
      backward[u] = LogAdd(via_blank, via_label);
      move = impossible ? Moves{0, 0} : Moves{Exp(reached + via_blank), Exp(reached + via_label)};
    }
  }
  return impossible ? -INFINITY : total;
}

class TransducerLoss {
 public:
  static Signature Describe() {
    return {"AsrkitTransducerLoss",
            LossPorts("BTNV"),
            {{"loss", "float", "B"}, {"normalizers", "float", "BTN"}, {"moves", "float", "BTN2"}},
            {"threads: int"}};
  }

  explicit TransducerLoss(const Attrs& attrs) : threads_(attrs.Int("threads")) {}

  void Compute(Call& call) const {
    const LossInputs in(call);
    const int64_t max_nodes = CheckedNodes(call), all_frames = in.batch * in.max_frames;
    float* loss = call.Output<float>("loss");
    float* normalizers = call.Output<float>("normalizers");
    Moves* moves = reinterpret_cast<Moves*>(call.Output<float>("moves"));
    std::fill_n(normalizers, all_frames * max_nodes, 0.f);
    std::fill_n(moves, all_frames * max_nodes, Moves{0, 0});

    ParallelFor(all_frames, all_frames * max_nodes * in.vocabulary, threads_, [&](int64_t frame) {
      const int64_t row = frame / in.max_frames, labels = in.label_lengths[row];
      if (frame % in.max_frames >= in.frame_lengths[row]) return;
      for (int64_t u = 0, node = frame * max_nodes; u <= labels; ++u, ++node) {
        const float* logits = in.logits + node * in.vocabulary;
        normalizers[node] = LogNormalizer(logits, in.vocabulary);
        const auto log_prob = [&](int32_t id) {
          return std::max<float>(logits[id] - normalizers[node], kImpossible);
        };
        moves[node].blank = log_prob(kBlank);
        moves[node].label = u < labels ? log_prob(in.LabelsOf(row)[u]) : kImpossible;
      }
    });
    ParallelFor(in.batch, all_frames * max_nodes * 64, threads_, [&](int64_t row) {
      loss[row] = -ForwardBackward(in.frame_lengths[row], in.label_lengths[row] + 1,
                                   moves + row * in.max_frames * max_nodes, max_nodes);
    });
  }

 private:
  const int threads_;
};

class TransducerLossGradient {
 public:
  static Signature Describe() {
    return {"AsrkitTransducerLossGradient",
            LossPorts("BTNV", {{"upstream", "float", "B"},
                               {"normalizers", "float", "BTN"},
                               {"moves", "float", "BTN2"}}),
            {{"gradient", "float", "BTNV"}},
            {"threads: int"}};
  }

  explicit TransducerLossGradient(const Attrs& attrs) : threads_(attrs.Int("threads")) {}

  void Compute(Call& call) const {
    const LossInputs in(call);
    const int64_t max_nodes = CheckedNodes(call), all_frames = in.batch * in.max_frames;
    const float* upstream = call.Input<float>("upstream");
    const float* normalizers = call.Input<float>("normalizers");
    const Moves* moves = reinterpret_cast<const Moves*>(call.Input<float>("moves"));
    float* gradient = call.Output<float>("gradient");

    ParallelFor(all_frames, all_frames * max_nodes * in.vocabulary, threads_, [&](int64_t frame) {
      const int64_t row = frame / in.max_frames;
      for (int64_t u = 0, node = frame * max_nodes; u < max_nodes; ++u, ++node) {
        const auto [blank, label] = moves[node];
        float* out = gradient + node * in.vocabulary;
        if (blank + label == 0) {  // Padding, or a node that no alignment passes.
          std::fill_n(out, in.vocabulary, 0.f);
          continue;
        }
        ScaledSoftmax(in.logits + node * in.vocabulary, in.vocabulary, normalizers[node],
                      upstream[row] * (blank + label), out);
        out[kBlank] -= upstream[row] * blank;
        if (u < in.label_lengths[row]) out[in.LabelsOf(row)[u]] -= upstream[row] * label;
      }
    });
  }

 private:
  const int threads_;
};

// The same loss and posteriors from the moves' log probabilities, for a caller that has no logits
// for every node, such as the pruned transducer.
class TransducerLattice {
 public:
  static Signature Describe() {
    return {"AsrkitTransducerLattice",
            {{"log_probs", "float", "BTN2"},
             {"frame_lengths", "int32", "B"},
             {"label_lengths", "int32", "B"}},
            {{"loss", "float", "B"}, {"moves", "float", "BTN2"}},
            {"threads: int"}};
  }

  explicit TransducerLattice(const Attrs& attrs) : threads_(attrs.Int("threads")) {}

  void Compute(Call& call) const {
    const int64_t batch = call.Size('B'), max_nodes = call.Size('N');
    const int64_t size = call.Size('T') * max_nodes;
    const int32_t* frames = call.Lengths("frame_lengths", 'T');
    const int32_t* labels = call.Lengths("label_lengths", 'N');
    const Moves* log_probs = reinterpret_cast<const Moves*>(call.Input<float>("log_probs"));
    float* loss = call.Output<float>("loss");
    Moves* moves = reinterpret_cast<Moves*>(call.Output<float>("moves"));
    std::fill_n(moves, batch * size, Moves{0, 0});
    ParallelFor(batch, batch * size * 64, threads_, [&](int64_t row) {
      Require(labels[row] < max_nodes, "axis 2 of log_probs must be longer than the labels");
      for (int64_t t = 0; t < frames[row]; ++t) {
        for (int64_t u = 0, node = row * size + t * max_nodes; u <= labels[row]; ++u, ++node) {
          moves[node].blank = std::max<float>(log_probs[node].blank, kImpossible);
          moves[node].label =
              u < labels[row] ? std::max<float>(log_probs[node].label, kImpossible) : kImpossible;
        }
      }
      loss[row] = -ForwardBackward(frames[row], labels[row] + 1, moves + row * size, max_nodes);
    });
  }

 private:
  const int threads_;
};

[[maybe_unused]] const bool registered = Register<TransducerLoss>() &&
                                         Register<TransducerLossGradient>() &&
                                         Register<TransducerLattice>();

}  // namespace
}  // namespace asrkit
