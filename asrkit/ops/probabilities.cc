#include "probabilities.h"

#include <cmath>

namespace asrkit {

ASRKIT_VECTORIZED float LogNormalizer(const float* logits, int64_t count) {
  const float top = Largest(logits, count);
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += Exp(logits[i] - top);
  return top + std::log(sum);
}

ASRKIT_VECTORIZED void Softmax(float* scores, int64_t count) {
  const float scale = 1 / Exponentiate(scores, count);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) scores[i] *= scale;
}

ASRKIT_VECTORIZED void SoftmaxBackward(const float* weights, int64_t count, float* grad) {
  float mean = 0;
#pragma omp simd reduction(+ : mean)
  for (int64_t i = 0; i < count; ++i) mean += weights[i] * grad[i];
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) grad[i] = weights[i] * (grad[i] - mean);
}

}  // namespace asrkit
