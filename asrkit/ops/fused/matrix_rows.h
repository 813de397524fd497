// A product of a few rows and a large matrix, as in a decoder's step.
//
// Reading the matrix takes most of the time, so it is read once, in order, and never packed.
#pragma once

#include <algorithm>
#include <vector>

#include "matrix_registers.h"

namespace asrkit {

template <int kLanes>
class FewRows {
 public:
  static constexpr int64_t kWidth = 2 * kLanes, kMostRows = 24;

  // For a `b` with contiguous rows. `p.columns` must be a multiple of kWidth.
  static void Multiply(const Product& p) {
    // The sums lie tile by tile, since rows of `out` may all compete for one set of the cache.
    std::vector<float> sums(p.rows * p.columns);
    const auto each_piece = [&](auto use) {
      for (int64_t j = 0; j < p.columns; j += kWidth) {
        for (int64_t i = 0; i < p.rows; ++i) use(i, j, &sums[j * p.rows + i * kWidth]);
      }
    };
    if (p.start.data)
      each_piece(
          [&](int64_t i, int64_t j, float* sum) { Row::CopyRow(p.start.From(i, j).data, sum); });
    for (int64_t k = 0; k < p.inner; k += kDepth) {
      const int64_t depth = std::min(kDepth, p.inner - k);
      alignas(64) float a[kMostRows * kDepth], b[kDepth * kWidth];
      for (int64_t i = 0; i < p.rows; ++i) std::copy_n(p.a.From(i, k).data, depth, a + i * kDepth);
      for (int64_t j = 0; j < p.columns; j += kWidth) {
        for (int64_t i = 0; i < depth; ++i) {
          __builtin_prefetch(p.b.From(k + kDepth + i, j).data, 0, 2);
          Row::CopyRow(p.b.From(k + i, j).data, b + i * kWidth);
        }
        AddToRows<6>(p.rows, depth, a, b, &sums[j * p.rows]);
      }
    }
    each_piece(
        [&](int64_t i, int64_t j, float* sum) { Row::CopyRow(sum, p.out + i * p.out_stride + j); });
  }

  // For a `b` with contiguous columns, such as an embedding that also gives the logits. It computes
  // the transposed result, with a row of `a` in each lane. `p.columns` is as above.
  static void MultiplyTransposed(const Product& p) {
    if (p.rows <= kLanes) return RowsInLanes<8, 1>(p);
    p.rows <= 2 * kLanes ? RowsInLanes<4, 2>(p) : RowsInLanes<4, 3>(p);
  }

 private:
  using Row = Sums<kLanes, 1, 2>;
  static constexpr int64_t kDepth = 8;

  // Adds [rows, depth] times [depth, kWidth] to `out`, in tiles of kRows rows and then fewer.
  template <int kRows>
  static void AddToRows(int64_t rows, int64_t depth, const float* a, const float* b, float* out) {
    // Two tiles of four rows keep the multipliers busier than six and two.
    for (; rows >= kRows && (kRows != 6 || rows != 8); rows -= kRows) {
      Sums<kLanes, kRows, 2> sums({out, kWidth});
#pragma GCC unroll 1
      for (int64_t k = 0; k < depth; ++k) sums.Add(a + k, kDepth, b + k * kWidth);
      sums.Store(out, kWidth);
      a += kRows * kDepth, out += kRows * kWidth;
    }
    if constexpr (kRows > 1) AddToRows<kRows - 1 - kRows / 4>(rows, depth, a, b, out);
  }

  template <int kColumns, int kVectors>
  static void RowsInLanes(const Product& p) {
    using Tile = Sums<kLanes, kColumns, kVectors>;
    std::vector<float> a(p.inner * Tile::kWidth);
    for (int64_t i = 0; i < p.rows; ++i) {
      for (int64_t k = 0; k < p.inner; ++k) a[k * Tile::kWidth + i] = *p.a.From(i, k).data;
    }
    float tile[kColumns][Tile::kWidth] = {};
    const int64_t stride = p.b.column_stride;
    for (int64_t column = 0; column < p.columns; column += kColumns) {
      for (int64_t i = 0; p.start.data && i < p.rows; ++i) {
        for (int j = 0; j < kColumns; ++j) tile[j][i] = *p.start.From(i, column + j).data;
      }
      Tile sums({p.start.data ? tile[0] : nullptr, Tile::kWidth});
      const float* b = p.b.From(0, column).data;
#pragma GCC unroll 1
      for (int64_t k = 0; k < p.inner; ++k) {
        __builtin_prefetch(b + kColumns * (stride + k), 0, 2);
        sums.Add(b + k, stride, &a[k * Tile::kWidth]);
      }
      sums.Store(tile[0], Tile::kWidth);
      for (int64_t i = 0; i < p.rows; ++i) {
        for (int j = 0; j < kColumns; ++j) p.out[i * p.out_stride + column + j] = tile[j][i];
      }
    }
  }
};

}  // namespace asrkit
