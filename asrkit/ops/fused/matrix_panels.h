// A product of large matrices with contiguous rows, whose operands are in no cache.
//
// A panel is up to kDepth rows by kColumns columns of b, packed in the second-level cache, and a
// band is kRows rows of a, copied to the first. Each band meets each strip of the panel. Meanwhile
// the next band is prefetched and the next panel is packed, so the multipliers seldom wait.
#pragma once

#include <cstring>
#include <memory>

#include "matrix_registers.h"

namespace asrkit {

template <int kLanes, int kRows, int kVectors>
class Panels {
  using Tile = Sums<kLanes, kRows, kVectors>;

 public:
  static constexpr int64_t kWidth = Tile::kWidth, kDepth = 256, kColumns = 256;

  // `p.columns` must be a multiple of kWidth, and `p.inner` above 0.
  static void Multiply(const Product& p) {
    static thread_local const auto scratch = std::make_unique<Scratch>();
    int turn = 0;
    for (Panel panel(p, 0, 0, scratch->panels[turn]); panel.columns > 0;) {
      panel.Pack(panel.depth);
      const bool is_last_pass = panel.k + panel.depth == p.inner;
      Panel next(p, is_last_pass ? 0 : panel.k + panel.depth,
                 panel.column + is_last_pass * panel.columns, scratch->panels[turn ^= 1]);
      Pass(p, panel, next, scratch->band);
      panel = next;
    }
  }

 private:
  struct alignas(64) Scratch {
    float panels[2][(kDepth + 1) * kColumns], band[kRows * kDepth];
  };

  // The part of b from (k, column), as strips of [depth, kWidth].
  struct Panel {
    Panel(const Product& p, int64_t k, int64_t column, float* strips)
        : b(p.b.From(k, column)),
          k(k),
          column(column),
          depth(std::min(kDepth, p.inner - k)),
          columns(std::min(kColumns, p.columns - column)),
          strips(strips) {}

    // Packs rows until `rows` of them are done, and prefetches those that come soon after.
    void Pack(int64_t rows) {
      for (; packed < std::min(rows, depth); ++packed) {
        const float* row = b.From(packed, 0).data;
        for (int64_t j = 0; j < columns; j += kWidth) {
          __builtin_prefetch(row + 2 * b.row_stride + j);
          Tile::CopyRow(row + j, Strip(j) + packed * kWidth);
        }
      }
    }

    // Strips lie a little apart, or else a row's parts would compete for one set of the cache.
    float* Strip(int64_t j) const { return strips + j * (kDepth + 1); }

    Matrix b;
    int64_t k, column, depth, columns, packed = 0;
    float* strips;
  };

  static void Pass(const Product& p, const Panel& panel, Panel& next, float* band) {
    const int64_t strips = panel.columns / kWidth;
    int64_t tiles_left = (p.rows + kRows - 1) / kRows * strips;
    const int64_t rows_to_pack = kDepth / tiles_left + 1;  // After each of the last tiles.
    const Matrix start = panel.k ? Matrix{p.out, p.out_stride} : p.start;
    for (int64_t row = 0; row < p.rows; row += kRows) {
      const int64_t rows = std::min<int64_t>(kRows, p.rows - row);
      for (int64_t i = 0; i < rows; ++i) {
        std::memcpy(band + i * kDepth, p.a.From(row + i, panel.k).data, panel.depth * 4);
      }
      const Matrix next_band =
          tiles_left > strips ? p.a.From(row + kRows, panel.k) : p.a.From(0, next.k);
      for (int64_t strip = 0; strip < strips; ++strip) {
        const int64_t j = strip * kWidth, column = panel.column + j;
        float* out = p.out + row * p.out_stride + column;
        Prefetch(strip + 1 < strips ? out + kWidth : out - j + kRows * p.out_stride, p.out_stride);
        for (int64_t k = 0; strip < 2 * kRows && k < kDepth / 2; k += 16) {
          __builtin_prefetch(next_band.From(strip / 2, strip % 2 * kDepth / 2 + k).data, 0, 2);
        }
        Tile::Update(rows, start.data ? start.From(row, column) : start, out, p.out_stride,
                     [&](Tile& sums) { AddProducts(sums, band, panel.Strip(j), panel.depth); });
        next.Pack(kDepth - --tiles_left * rows_to_pack);
      }
    }
  }

  static void Prefetch(const float* tile, int64_t stride) {
    for (int i = 0; i < kRows; ++i) __builtin_prefetch(tile + i * stride + kWidth - 1);
  }

  static void AddProducts(Tile& sums, const float* band, const float* strip, int64_t depth) {
#pragma GCC unroll 1  // Unrolled, it runs out of registers.
    for (int64_t k = 0; k < depth; ++k, strip += kWidth) {
      __builtin_prefetch(strip + 8 * kWidth);
      sums.Add(band + k, kDepth, strip);
    }
  }
};

}  // namespace asrkit
