// Log probabilities from logits, for the searches that run a model's last layer themselves.
#pragma once

#include <cstdint>
#include <vector>

namespace asrkit {

// Turns logits into log probabilities, in place. Throws std::overflow_error on NaN or infinity.
void LogSoftmax(float* logits, int64_t size);

// Tokens that a search may not emit.
class ForbiddenTokens {
 public:
  ForbiddenTokens() = default;
  ForbiddenTokens(std::vector<int32_t> ids, int64_t vocabulary);

  // Shares out their probability among the other tokens. The blank's stays as it is.
  void Apply(float* log_probs) const;

 private:
  std::vector<int32_t> ids_;
  int64_t vocabulary_ = 0;
};

}  // namespace asrkit
