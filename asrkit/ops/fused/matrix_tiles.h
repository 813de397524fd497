// The inner loops of a matrix product, out = start + a b.
//
// A tile is the part of `out` that stays in registers: kRows rows by up to three vectors of kLanes
// floats. A strip is the columns of b for one tile, packed together, and a band is kBand rows of a.
// A pass covers up to kDepth of the inner dimension.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "matrix.h"
#include "transpose.h"

namespace asrkit {

template <int kLanes, int kRows>
class Tiles {
 public:
  static void Multiply(const Product& whole) {
    Product p = whole;
    const int64_t inner = p.inner, passes = std::max<int64_t>((inner + kDepth - 1) / kDepth, 1);
    static thread_local std::vector<Line> scratch;
    scratch.resize(std::max<size_t>(scratch.size(), kDepth * (p.columns / 16 + 1)));
    float* const strips = scratch[0].floats;
    for (int64_t pass = 0; pass < passes; ++pass) {
      p.inner = inner * (pass + 1) / passes - inner * pass / passes;
      ForEachStrip(p, [&](auto vectors, int64_t column) {
        Pack<vectors * kLanes>(p, column, strips + column * p.inner);
      });
      Pass(p, strips, pass + 1 < passes);
      p.a = p.a.From(0, p.inner);
      p.b = p.b.From(p.inner, 0);
      p.start = {p.out, p.out_stride};
    }
  }

 private:
  typedef float Vector __attribute__((vector_size(4 * kLanes)));
  typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
  struct alignas(64) Line {
    float floats[16];
  };
  // A band of a stays in the first-level cache, and the strips of b in the second.
  static constexpr int64_t kBand = 16, kDepth = 192;

  // Multiplies each band by each strip. A layer's operands are seldom in a cache already, so one
  // tile of each band prefetches the next band of a, and others prefetch the next pass's b.
  static void Pass(const Product& p, const float* strips, bool more) {
    int64_t fetched = more && p.b.column_stride == 1 ? 0 : p.columns;
    for (int64_t row = 0, end; row < p.rows; row = end) {
      end = std::min(row + kBand, p.rows);
      int number = 0;
      const auto prefetch = [&]() -> Matrix {
        if (++number == 1) {
          const Matrix a = end < p.rows ? p.a.From(end, 0) : p.a.From(0, more ? p.inner : 0);
          return {a.data, a.column_stride == 1 ? a.row_stride : a.column_stride, a.column_stride};
        }
        if (number % 2 == 0 || fetched >= p.columns) return {nullptr, 0};
        return {p.b.From(p.inner, std::exchange(fetched, fetched + 16)).data, p.b.row_stride,
                p.b.row_stride};
      };
      ForEachStrip(p, [&](auto vectors, int64_t column) {
        for (int64_t first = row; first < end; first += kRows) {
          TileOrEdge<vectors>(p, first, column, strips + column * p.inner, prefetch());
        }
      });
    }
  }

  // Calls `use(width in vectors, first column)` for each strip. The width is a constant's type.
  template <class Use>
  static void ForEachStrip(const Product& p, Use use) {
    for (int64_t column = 0; column < p.columns;) {
      // One vector alone leaves the multipliers waiting, so four are taken as two and two.
      const int64_t left = (p.columns - column + kLanes - 1) / kLanes;
      const int64_t vectors = left == 4 ? 2 : std::min<int64_t>(left, 3);
      if (vectors == 1) use(std::integral_constant<int, 1>(), column);
      if (vectors == 2) use(std::integral_constant<int, 2>(), column);
      if (vectors == 3) use(std::integral_constant<int, 3>(), column);
      column += vectors * kLanes;
    }
  }

  // Copies kWidth columns of b into `strip`, [inner, kWidth], with zeros past b's last column.
  template <int64_t kWidth>
  static void Pack(const Product& p, int64_t column, float* strip) {
    const Matrix b = p.b.From(0, column);
    const int64_t width = std::min(kWidth, p.columns - column), depth = p.inner;
    if (width < kWidth) std::fill_n(strip, depth * kWidth, 0.f);
    int64_t j = 0;
    if (b.column_stride == 1) {
      const int64_t whole = j = width / kLanes * kLanes;
      for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 3
        for (int64_t at = 0; at < kWidth; at += kLanes) {
          if (at < whole) At(strip + k * kWidth + at) = At(b.From(k, at).data);
        }
      }
    }
    for (; b.row_stride == 1 && depth >= 4 && j + 4 <= width; j += 4) {
      for (int64_t k = 0; k < depth; k += 4) {
        const int64_t first = std::min(k, depth - 4);
        Transpose4x4(b.From(first, j).data, b.column_stride, strip + first * kWidth + j, kWidth);
      }
    }
    for (; j < width; ++j) {
      for (int64_t k = 0; k < depth; ++k) strip[k * kWidth + j] = *b.From(k, j).data;
    }
  }

  // Computes one tile. One that overhangs the edge of `out` goes through a buffer of full size.
  template <int kVectors>
  static void TileOrEdge(const Product& p, int64_t row, int64_t column, const float* strip,
                         Matrix prefetch) {
    constexpr int64_t kWidth = kVectors * kLanes;
    Product tile = p;
    tile.rows = std::min<int64_t>(kRows, p.rows - row);
    tile.columns = std::min(kWidth, p.columns - column);
    tile.a = p.a.From(row, 0);
    tile.out += row * p.out_stride + column;
    if (p.start.data) tile.start = p.start.From(row, column);
    if (tile.rows == kRows && tile.columns == kWidth) {
      return Tile<kVectors>(tile, strip, prefetch);
    }
    float edge[kRows * kWidth], *out = tile.out;
    if (p.start.data) {
      std::fill_n(edge, kRows * kWidth, 0.f);
      Copy<kWidth>(tile, tile.start, edge, kWidth);
      tile.start = {edge, kWidth};
    }
    tile.out = edge, tile.out_stride = kWidth;
    Tile<kVectors>(tile, strip, prefetch);
    Copy<kWidth>(tile, {edge, kWidth}, out, p.out_stride);
  }

  template <int64_t kWidth>
  static void Copy(const Product& tile, Matrix from, float* to, int64_t to_stride) {
    for (int64_t i = 0; i < tile.rows; ++i) {
#pragma omp simd
      for (int j = 0; j < kWidth; ++j) {  // Masked moves cost less than a call to memcpy.
        if (j < static_cast<int>(tile.columns))
          to[i * to_stride + j] = from.data[i * from.row_stride + j];
      }
    }
  }

  template <int kVectors>
  static void Tile(const Product& p, const float* strip, Matrix prefetch) {
    Vector sums[kRows][kVectors];
    const float* rows[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
      rows[i] = p.a.From(std::min<int64_t>(i, p.rows - 1), 0).data;
#pragma GCC unroll 3
      for (int j = 0; j < kVectors; ++j) {
        __builtin_prefetch(p.out + i * p.out_stride + j * kLanes, 1);
        sums[i][j] = Vector{};
        if (p.start.data) sums[i][j] = At(p.start.data + i * p.start.row_stride + j * kLanes);
      }
    }
    const int64_t column_stride = p.a.column_stride, depth = p.inner;
    const auto add = [&](int64_t k) {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 3
        for (int j = 0; j < kVectors; ++j)
          sums[i][j] += rows[i][k * column_stride] * At(strip + j * kLanes);
      }
      strip += kVectors * kLanes;
    };
    if (prefetch.data) {
      for (int64_t k = 0; k < depth; ++k) {
        __builtin_prefetch(prefetch.From(k & 15, k & ~15).data, 0, 2);
        add(k);
      }
    } else {
#pragma GCC unroll 2
      for (int64_t k = 0; k < depth; ++k) add(k);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 3
      for (int j = 0; j < kVectors; ++j) At(p.out + i * p.out_stride + j * kLanes) = sums[i][j];
    }
  }

  static Unaligned& At(float* floats) { return *reinterpret_cast<Unaligned*>(floats); }
  static const Unaligned& At(const float* floats) {
    return *reinterpret_cast<const Unaligned*>(floats);
  }
};

}  // namespace asrkit
