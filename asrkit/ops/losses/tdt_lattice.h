// The lattice of the token-and-duration transducer's loss (Xu et al. 2023).
//
// At node (t, u), u labels have been emitted and frame t is read. A blank of duration d > 0 moves
// to (t + d, u), and a label to (t + d, u + 1). A path ends with a blank that moves to the end of
// the frames exactly. Without durations, a blank has the duration 1 and a label 0, as in a plain
// RNN-T.
#pragma once

#include "loss.h"

namespace asrkit {

// A batch of lattices, whose nodes are numbered as in [batch, frames, labels + 1]. A node has
// `classes` logits, the tokens' and then the durations', and a record of `record_size` floats.
class TdtLattice {
 public:
  // Returns the ports that it reads, after `before`.
  static std::vector<Port> Ports(std::vector<Port> before);
  explicit TdtLattice(const Call& call);

  // Returns the nodes that are not padding.
  std::vector<int64_t> Nodes() const;
  // Writes a node's record: the log probabilities of its steps.
  void Record(int64_t node, const float* logits, float* records) const;
  // Writes each row's loss, and turns the records' log probabilities into posteriors. Each step
  // costs `sigma` nats more.
  void ForwardBackward(float sigma, int threads, float* records, float* losses) const;
  // Returns the posterior probability that an alignment passes a node.
  float Occupancy(int64_t node, const float* records) const;
  // Writes the gradient by a node's logits, given that by each row's loss. `out` may be `logits`.
  void Gradient(int64_t node, const float* logits, const float* records, const float* upstream,
                float* out) const;

  int64_t size() const { return batch * max_frames * max_nodes; }
  int64_t RowOf(int64_t node) const { return node / (max_frames * max_nodes); }

  const int64_t batch, max_frames, max_nodes, classes, num_durations, vocabulary, record_size;

 private:
  // One way out of a node. `choice` is the duration's place among the durations, or -1.
  struct Step {
    int32_t frames, labels, choice;
  };

  double LogLikelihood(int64_t row, float sigma, float* records) const;
  // Returns the next label at a node, or the blank after the last.
  int32_t LabelAt(int64_t node) const;

  const int32_t *const frame_lengths_, *const labels_, *const label_lengths_;
  std::vector<Step> steps_;
};

}  // namespace asrkit
