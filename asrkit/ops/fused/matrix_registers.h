// The part of a matrix product's result that stays in registers while its sums grow.
#pragma once

#include "matrix.h"

namespace asrkit {

// kRows rows of kVectors vectors, each of kLanes floats.
template <int kLanes, int kRows, int kVectors>
class Sums {
 public:
  static constexpr int64_t kWidth = kVectors * kLanes;

  // Starts from these rows, or from zeros if `start.data` is null.
  explicit Sums(Matrix start) {
    ForEach([&](int i, int j) { sums_[i][j] = Vector{}; });
    if (!start.data) return;
    ForEach(
        [&](int i, int j) { sums_[i][j] = At(start.data + i * start.row_stride + j * kLanes); });
  }

  // Adds the outer product of a column of kRows floats, `stride` apart, and a row of kWidth.
  void Add(const float* column, int64_t stride, const float* row) {
    ForEach([&](int i, int j) { sums_[i][j] += column[i * stride] * At(row + j * kLanes); });
  }

  void Store(float* out, int64_t stride) const {
    ForEach([&](int i, int j) { At(out + i * stride + j * kLanes) = sums_[i][j]; });
  }

  // Copies a row of kWidth floats.
  static void CopyRow(const float* from, float* to) {
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j) At(to + j * kLanes) = At(from + j * kLanes);
  }

 private:
  typedef float Vector __attribute__((vector_size(4 * kLanes)));
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

  template <class Use>
  static void ForEach(Use use) {
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) use(i, j);
    }
  }
  static Unaligned& At(float* floats) { return *reinterpret_cast<Unaligned*>(floats); }
  static const Unaligned& At(const float* floats) {
    return *reinterpret_cast<const Unaligned*>(floats);
  }

  Vector sums_[kRows][kVectors];
};

}  // namespace asrkit
