#include "tdt_lattice.h"

#include <cmath>

#include "../simd.h"

namespace asrkit {
namespace {

// The places in a record. Those of the durations follow.
enum { kTokenNormalizer, kDurationNormalizer, kBlankMove, kLabelMove, kFirstDuration };

double LogSum(const std::vector<double>& terms) {
  const double top = *std::max_element(terms.begin(), terms.end());
  float sum = 0;
  for (const double each : terms) sum += Exp(each - top);
  return std::max(top + Log(sum), kImpossible);
}

}  // namespace

std::vector<Port> TdtLattice::Ports(std::vector<Port> before) {
  before.insert(before.end(), {{"frame_lengths", "int32", "B"},
                               {"labels", "int32", "BU"},
                               {"label_lengths", "int32", "B"},
                               {"durations", "int32", "K"}});
  return before;
}

TdtLattice::TdtLattice(const Call& call)
    : batch(call.Size('B')),
      max_frames(call.Size('T')),
      max_nodes(call.Size('N')),
      classes(call.Size('C')),
      num_durations(call.Size('K')),
      vocabulary(classes - num_durations),
      record_size(kFirstDuration + num_durations),
      frame_lengths_(call.Lengths("frame_lengths", 'T')),
      labels_(call.Input<int32_t>("labels")),
      label_lengths_(call.Lengths("label_lengths", 'U')) {
  CheckedNodes(call);
  CheckLabels(call, vocabulary);
  const int32_t* durations = call.Input<int32_t>("durations");
  for (int32_t k = 0; k < num_durations; ++k) {
    Require(durations[k] >= 0, "a duration cannot be negative");
    if (durations[k] > 0) steps_.push_back({durations[k], 0, k});
    steps_.push_back({durations[k], 1, k});
  }
  if (steps_.empty()) steps_ = {{1, 0, -1}, {0, 1, -1}};
}

std::vector<int64_t> TdtLattice::Nodes() const {
  std::vector<int64_t> nodes;
  for (int64_t row = 0; row < batch; ++row) {
    for (int64_t t = 0; t < frame_lengths_[row]; ++t) {
      for (int64_t u = 0; u <= label_lengths_[row]; ++u) {
        nodes.push_back((row * max_frames + t) * max_nodes + u);
      }
    }
  }
  return nodes;
}

int32_t TdtLattice::LabelAt(int64_t node) const {
  const int64_t row = RowOf(node), u = node % max_nodes;
  return u < label_lengths_[row] ? labels_[row * (max_nodes - 1) + u] : kBlank;
}

void TdtLattice::Record(int64_t node, const float* logits, float* records) const {
  float* record = records + node * record_size;
  const auto log_prob = [&](int64_t place, int normalizer) {
    return std::max<float>(logits[place] - record[normalizer], kImpossible);
  };
  record[kTokenNormalizer] = LogNormalizer(logits, vocabulary);
  record[kBlankMove] = log_prob(kBlank, kTokenNormalizer);
  record[kLabelMove] = log_prob(LabelAt(node), kTokenNormalizer);
  if (num_durations)
    record[kDurationNormalizer] = LogNormalizer(logits + vocabulary, num_durations);
  for (int64_t k = 0; k < num_durations; ++k) {
    record[kFirstDuration + k] = log_prob(vocabulary + k, kDurationNormalizer);
  }
}

void TdtLattice::ForwardBackward(float sigma, int threads, float* records, float* losses) const {
  ParallelFor(batch, size() * steps_.size() * 64, threads, [&](int64_t row) {
    losses[row] = -LogLikelihood(row, sigma, records + row * max_frames * max_nodes * record_size);
  });
}

double TdtLattice::LogLikelihood(int64_t row, float sigma, float* records) const {
  const int64_t frames = frame_lengths_[row], nodes = label_lengths_[row] + 1;
  const auto record_at = [&](int64_t t, int64_t u) {
    return records + (t * max_nodes + u) * record_size;
  };
  const auto weight = [&](int64_t t, int64_t u, const Step& step) -> double {
    const float* record = record_at(t, u);
    const double duration = step.choice < 0 ? 0 : record[kFirstDuration + step.choice];
    return duration + record[kBlankMove + step.labels] - sigma;
  };
  const auto is_step = [&](int64_t t, int64_t u, const Step& step) {
    return t >= 0 && u >= 0 && u + step.labels < nodes && t + step.frames + step.labels <= frames;
  };

  std::vector<double> forward((frames + 1) * nodes), terms(steps_.size());
  for (int64_t node = 1; node < (frames + 1) * nodes; ++node) {
    for (size_t i = 0; i < steps_.size(); ++i) {
      const int64_t t = node / nodes - steps_[i].frames, u = node % nodes - steps_[i].labels;
      terms[i] =
          is_step(t, u, steps_[i]) ? forward[t * nodes + u] + weight(t, u, steps_[i]) : kImpossible;
    }
    forward[node] = LogSum(terms);
  }
  const double total = forward.back();
  const bool impossible = total < kImpossible / 2;

  std::vector<double> backward(forward.size(), kImpossible);
  backward.back() = 0;
  for (int64_t node = frames * nodes - 1; node >= 0; --node) {
    const int64_t t = node / nodes, u = node % nodes;
    for (size_t i = 0; i < steps_.size(); ++i) {
      const int64_t next = node + steps_[i].frames * nodes + steps_[i].labels;
      terms[i] = is_step(t, u, steps_[i]) ? weight(t, u, steps_[i]) + backward[next] : kImpossible;
    }
    backward[node] = LogSum(terms);
    float* record = record_at(t, u);
    std::fill(record + kBlankMove, record + record_size, 0.f);
    for (size_t i = 0; i < steps_.size() && !impossible; ++i) {
      const float posterior = Exp(forward[node] + terms[i] - total);
      record[kBlankMove + steps_[i].labels] += posterior;
      if (steps_[i].choice >= 0) record[kFirstDuration + steps_[i].choice] += posterior;
    }
  }
  return impossible ? -INFINITY : total;
}

float TdtLattice::Occupancy(int64_t node, const float* records) const {
  return records[node * record_size + kBlankMove] + records[node * record_size + kLabelMove];
}

void TdtLattice::Gradient(int64_t node, const float* logits, const float* records,
                          const float* upstream, float* out) const {
  const float* record = records + node * record_size;
  const float up = upstream[RowOf(node)], scale = up * Occupancy(node, records);
  ScaledSoftmax(logits, vocabulary, record[kTokenNormalizer], scale, out);
  out[kBlank] -= up * record[kBlankMove];
  out[LabelAt(node)] -= up * record[kLabelMove];
  ScaledSoftmax(logits + vocabulary, num_durations, record[kDurationNormalizer], scale,
                out + vocabulary);
  for (int64_t k = 0; k < num_durations; ++k)
    out[vocabulary + k] -= up * record[kFirstDuration + k];
}

}  // namespace asrkit
