// What the CTC and transducer losses share: log-softmax rows and label checks.
#pragma once

#include "../kernel.h"
#include "../parallel.h"
#include "../probabilities.h"

namespace asrkit {

constexpr int32_t kBlank = 0;

// Stands for the log of 0. Being finite, it can be subtracted from itself.
constexpr double kImpossible = -1e30;

// out = scale * softmax(logits).
void ScaledSoftmax(const float* logits, int64_t size, float log_normalizer, float scale,
                   float* out);

// The inputs common to the losses and their gradients, checked against each other.
struct LossInputs {
  explicit LossInputs(const Call& call);
  const int32_t* LabelsOf(int64_t row) const { return labels + row * max_labels; }

  const int64_t batch, max_frames, max_labels, vocabulary;
  const float* const logits;
  const int32_t* const frame_lengths;
  const int32_t* const labels;
  const int32_t* const label_lengths;
};

// Fails the op unless each of its labels is a token of the vocabulary, and not the blank.
void CheckLabels(const Call& call, int64_t vocabulary);

// Returns the size of a transducer's axis N, which must be one more than that of the labels.
int64_t CheckedNodes(const Call& call);

// Returns the ports that `LossInputs` reads, followed by `more`.
std::vector<Port> LossPorts(const std::string& logit_axes, const std::vector<Port>& more = {});

}  // namespace asrkit
