// From scores to probabilities: what the kernels, the losses and the searches share.
#pragma once

#include "simd.h"

namespace asrkit {

inline float Sigmoid(float x) { return 1 / (1 + Exp(x < -80 ? 80 : -x)); }

// Returns the largest of `count` scores, of which there must be one.
inline float Largest(const float* scores, int64_t count) {
  float top = scores[0];
#pragma omp simd reduction(max : top)
  for (int64_t i = 0; i < count; ++i) top = scores[i] > top ? scores[i] : top;
  return top;
}

// Replaces each score with e^(score - the largest), and returns their sum.
inline float Exponentiate(float* scores, int64_t count) {
  const float top = Largest(scores, count);
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += scores[i] = Exp(scores[i] - top);
  return sum;
}

// Returns the log of the sum of the exponentials of `count` logits.
float LogNormalizer(const float* logits, int64_t count);

// Replaces scores with their softmax.
void Softmax(float* scores, int64_t count);

// Turns `grad` from the gradient of a softmax's `weights` into that of its scores.
void SoftmaxBackward(const float* weights, int64_t count, float* grad);

}  // namespace asrkit
