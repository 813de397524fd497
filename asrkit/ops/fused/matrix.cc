#include "matrix.h"

#include "../parallel.h"
#include "../simd.h"
#include "matrix_tiles.h"

namespace asrkit {
namespace {

__attribute__((flatten)) void Portable(const Product& p) { Tiles<4, 4>::Multiply(p); }

#ifdef __x86_64__
__attribute__((flatten, target("avx2,fma"))) void Avx2(const Product& p) {
  Tiles<8, 4>::Multiply(p);
}

__attribute__((flatten, target("avx512f,fma"))) void Avx512(const Product& p) {
  Tiles<16, 8>::Multiply(p);
}

auto Fastest() {
  if (__builtin_cpu_supports("avx512f")) return Avx512;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? Avx2 : Portable;
}
#else
auto Fastest() { return Portable; }
#endif

int64_t Blocks(int64_t size, int64_t block) { return (size + block - 1) / block; }

// An axis of `whole` elements, cut into about `wanted` nearly equal blocks of whole tiles.
struct Partition {
  int64_t size() const { return Blocks(Blocks(whole, wanted), tile) * tile; }
  int64_t count() const { return Blocks(whole, size()); }
  int64_t whole, tile, wanted;
};

}  // namespace

void Multiply(const Product& whole, int threads) {
  static const auto multiply = Fastest();
  if (whole.rows == 0 || whole.columns == 0) return;
  // A block's share of b and of out stays in the second-level cache.
  Partition rows{whole.rows, 8, Blocks(whole.rows, 512)};
  Partition columns{whole.columns, 48, Blocks(whole.columns, 192)};
  // When there are few blocks, make their number a multiple of the threads.
  const auto blocks = [&] { return rows.count() * columns.count(); };
  while (blocks() % threads && blocks() < 4 * threads &&
         std::max(rows.size(), columns.size()) > 48) {
    ++(columns.size() > rows.size() ? columns : rows).wanted;
  }
  const int64_t height = rows.size(), width = columns.size(), blocks_across = columns.count();
  const int64_t cost = whole.rows * whole.inner * whole.columns / 4;
  ParallelFor(blocks(), cost, threads, [&](int64_t block) {
    const int64_t row = block / blocks_across * height, column = block % blocks_across * width;
    Product p = whole;
    p.rows = std::min(height, p.rows - row);
    p.columns = std::min(width, p.columns - column);
    p.a = p.a.From(row, 0);
    p.b = p.b.From(0, column);
    p.out += row * p.out_stride + column;
    if (p.start.data) p.start = p.start.From(row, column);
    multiply(p);
  });
}

ASRKIT_VECTORIZED void AddRows(const float* rows, int64_t count, int64_t size, float* sum) {
  for (int64_t row = 0; row < count; ++row) {
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) sum[i] += rows[row * size + i];
  }
}

}  // namespace asrkit
