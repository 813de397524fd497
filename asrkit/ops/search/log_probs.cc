#include "log_probs.h"

#include <cmath>
#include <stdexcept>

#include "../probabilities.h"

namespace asrkit {
namespace {

constexpr float kForbidden = -1e4;  // As LOWEST_LOGIT in tasks/asr/_head.py.

}  // namespace

void LogSoftmax(float* logits, int64_t size) {
  const float normalizer = LogNormalizer(logits, size);
  if (!std::isfinite(normalizer)) throw std::overflow_error("the model gives NaN or infinity");
  for (int64_t i = 0; i < size; ++i) logits[i] -= normalizer;
}

ForbiddenTokens::ForbiddenTokens(std::vector<int32_t> ids, int64_t vocabulary)
    : ids_(std::move(ids)), vocabulary_(vocabulary) {
  for (const int32_t id : ids_) {
    if (id < 1 || id >= vocabulary) throw std::invalid_argument("no such token can be forbidden");
  }
  std::sort(ids_.begin(), ids_.end());
  ids_.erase(std::unique(ids_.begin(), ids_.end()), ids_.end());
}

void ForbiddenTokens::Apply(float* log_probs) const {
  if (ids_.empty()) return;
  float* const tokens = log_probs + 1;
  const float before = LogNormalizer(tokens, vocabulary_ - 1);
  for (const int32_t id : ids_) log_probs[id] = kForbidden;
  const float gain = before - LogNormalizer(tokens, vocabulary_ - 1);
  for (int64_t i = 0; i < vocabulary_ - 1; ++i) tokens[i] += gain;
  for (const int32_t id : ids_) log_probs[id] = kForbidden;
}

}  // namespace asrkit
