// One head's attention over a long sequence in which every query sees every key.
#pragma once

#include "matrix.h"

namespace asrkit {

// out = softmax(queries keys^T) values. Each is [length, size] with contiguous rows, and `size` is
// a multiple of 8.
struct LongAttention {
  int64_t length, size;
  Matrix queries, keys, values;
  float* out;
  int64_t out_stride;
};

void Attend(const LongAttention& head);

}  // namespace asrkit
