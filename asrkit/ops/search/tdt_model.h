// The predictor and the joint of a token-and-duration transducer (Xu et al. 2023).
#pragma once

#include <memory>

#include "dense.h"

namespace asrkit {

// What the LSTMs make of a token sequence. It is computed when a search first needs it, since most
// hypotheses are pruned before that.
struct PredictorState {
  std::shared_ptr<const PredictorState> before = nullptr;  // Null at the start, and once computed.
  int32_t token = 0;
  std::vector<float> lstms = {};       // Each layer's output and cell.
  std::vector<float> prediction = {};  // Empty until it is computed.
};

// The log probabilities of the steps out of one node of the lattice.
struct TdtScores {
  // Returns those of moving on by 0, 1, ... frames with this token or blank.
  const std::vector<float>& DurationsOf(int32_t token) const {
    return token ? token_durations : blank_durations;
  }

  std::vector<float> tokens;  // By id, the blank first.
  std::vector<float> blank_durations, token_durations;
};

struct TdtModel {
  // Throws unless the weights fit each other.
  void Check() const;
  // Computes those of these states that are not yet. The states before them must be.
  void Predict(const std::vector<PredictorState*>& states, int threads = 1) const;
  // Returns the scores of each frame, [dim()], with its computed state. `outputs` gives the tokens'
  // logits: it is `output`, or some of its columns.
  std::vector<TdtScores> Join(const std::vector<const float*>& frames,
                              const std::vector<PredictorState*>& states, const Dense& outputs,
                              int threads = 1) const;

  int64_t dim() const { return projection.outputs(); }
  int64_t vocabulary() const { return output.outputs(); }
  int32_t longest_duration() const { return durations.empty() ? 1 : durations.back(); }
  bool can_stay() const { return durations.empty() || durations[0] == 0; }

  std::vector<float> embedding;  // [vocabulary, dim]
  // From a layer's input and then its last output, to the input, forget, candidate and output gate.
  std::vector<Dense> lstms;
  Dense projection;
  Dense output, duration_output;   // Both read relu(frame + prediction).
  std::vector<int32_t> durations;  // Rising, with 1 among them. A plain RNN-T has none.
  int64_t max_tokens_per_frame;
};

}  // namespace asrkit
