#include "loss.h"

#include <cmath>

#include "../simd.h"

namespace asrkit {

ASRKIT_VECTORIZED void ScaledSoftmax(const float* logits, int64_t size, float log_normalizer,
                                     float scale, float* out) {
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) out[i] = scale * Exp(logits[i] - log_normalizer);
}

LossInputs::LossInputs(const Call& call)
    : batch(call.Size('B')),
      max_frames(call.Size('T')),
      max_labels(call.Size('U')),
      vocabulary(call.Size('V')),
      logits(call.Input<float>("logits")),
      frame_lengths(call.Lengths("frame_lengths", 'T')),
      labels(call.Input<int32_t>("labels")),
      label_lengths(call.Lengths("label_lengths", 'U')) {
  CheckLabels(call, vocabulary);
}

void CheckLabels(const Call& call, int64_t vocabulary) {
  Require(vocabulary > 0, "logits must have at least one class, the blank");
  const int32_t *labels = call.Input<int32_t>("labels"),
                *lengths = call.Lengths("label_lengths", 'U');
  for (int64_t row = 0; row < call.Size('B'); ++row) {
    for (int32_t u = 0; u < lengths[row]; ++u) {
      const int32_t label = labels[row * call.Size('U') + u];
      Require(kBlank < label && label < vocabulary, "labels[", row, ", ", u, "] is ", label,
              ", but must be between 1 and ", vocabulary - 1, " (0 is the blank)");
    }
  }
}

int64_t CheckedNodes(const Call& call) {
  Require(call.Size('N') == call.Size('U') + 1, "axis 2 of logits must have size ",
          call.Size('U') + 1, ", one more than the labels, but has size ", call.Size('N'));
  return call.Size('N');
}

std::vector<Port> LossPorts(const std::string& logit_axes, const std::vector<Port>& more) {
  std::vector<Port> ports = {{"logits", "float", logit_axes},
                             {"frame_lengths", "int32", "B"},
                             {"labels", "int32", "BU"},
                             {"label_lengths", "int32", "B"}};
  ports.insert(ports.end(), more.begin(), more.end());
  return ports;
}

}  // namespace asrkit
