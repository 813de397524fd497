// A product by tiles that stay in registers: kRows rows by up to three vectors of kLanes floats.
#pragma once

#include <algorithm>
#include <cstring>

#include "matrix.h"

namespace asrkit {

template <int kLanes, int kRows>
class Tiles {
 public:
  static void Multiply(Product p) {
    const int64_t inner = p.inner, passes = std::max<int64_t>((inner + kDepth - 1) / kDepth, 1);
    for (int64_t pass = 0; pass < passes; ++pass) {
      p.inner = inner * (pass + 1) / passes - inner * pass / passes;
      for (int64_t column = 0; column < p.columns;) {
        // One vector alone leaves the multipliers waiting, so four are taken as two and two.
        const int64_t vectors = (p.columns - column + kLanes - 1) / kLanes;
        column += vectors == 1                   ? Strip<1>(p, column)
                  : vectors == 2 || vectors == 4 ? Strip<2>(p, column)
                                                 : Strip<3>(p, column);
      }
      p.a = p.a.From(0, p.inner);
      p.b = p.b.From(p.inner, 0);
      p.start = {p.out, p.out_down};
    }
  }

 private:
  typedef float Vector __attribute__((vector_size(4 * kLanes)));
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
  static constexpr int64_t kDepth = 192;  // A strip of b this deep stays in the first-level cache.

  // Returns its width.
  template <int kVectors>
  static int64_t Strip(const Product& p, int64_t column) {
    constexpr int64_t kWidth = kVectors * kLanes;
    const int64_t width = std::min(kWidth, p.columns - column);
    alignas(Vector) float strip[kDepth * kWidth];
    Pack<kWidth>(p.b.From(0, column), p.inner, width, strip);
    for (int64_t row = 0; row < p.rows; row += kRows) {
      const int64_t height = std::min<int64_t>(kRows, p.rows - row);
      const Matrix start = p.start.data ? p.start.From(row, column) : p.start;
      float* out = p.out + row * p.out_down + column;
      if (height == kRows && width == kWidth) {
        Tile<kVectors>(p.a.From(row, 0), kRows, p.inner, strip, start, out, p.out_down);
        continue;
      }
      float edge[kRows * kWidth] = {};
      for (int64_t i = 0; start.data && i < height; ++i) {
        std::copy_n(start.From(i, 0).data, width, edge + i * kWidth);
      }
      Tile<kVectors>(p.a.From(row, 0), height, p.inner, strip, {edge, kWidth}, edge, kWidth);
      for (int64_t i = 0; i < height; ++i) {
        std::copy_n(edge + i * kWidth, width, out + i * p.out_down);
      }
    }
    return kWidth;
  }

  template <int64_t kWidth>
  static void Pack(Matrix b, int64_t depth, int64_t width, float* strip) {
    if (width < kWidth) std::fill_n(strip, depth * kWidth, 0.f);
    if (b.across == 1 && width == kWidth) {
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t j = 0; j < kWidth; j += kLanes) {
          At(strip + k * kWidth + j) = At(b.From(k, j).data);
        }
      }
      return;
    }
    for (int64_t j = 0; j < width; ++j) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < depth; ++k) strip[k * kWidth + j] = *b.From(k, j).data;
    }
  }

  template <int kVectors>
  static void Tile(Matrix a, int64_t height, int64_t depth, const float* strip, Matrix start,
                   float* out, int64_t out_down) {
    Vector sums[kRows][kVectors];
    const float* rows[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      rows[i] = a.From(std::min<int64_t>(i, height - 1), 0).data;
#pragma GCC unroll 3
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = Vector{};
        if (start.data) sums[i][j] = At(start.From(i, j * kLanes).data);
      }
    }
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k, strip += kVectors * kLanes) {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 3
        for (int j = 0; j < kVectors; ++j) {
          sums[i][j] += rows[i][k * a.across] * At(strip + j * kLanes);
        }
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 3
      for (int j = 0; j < kVectors; ++j) At(out + i * out_down + j * kLanes) = sums[i][j];
    }
  }

  static Unaligned& At(float* floats) { return *reinterpret_cast<Unaligned*>(floats); }
  static const Unaligned& At(const float* floats) {
    return *reinterpret_cast<const Unaligned*>(floats);
  }
};

}  // namespace asrkit
