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

// The size of `count` nearly equal blocks, in whole tiles.
int64_t BlockSize(int64_t size, int64_t count, int64_t tile) {
  return Blocks(Blocks(size, count), tile) * tile;
}

}  // namespace

void Multiply(const Product& whole, int threads) {
  static const auto multiply = Fastest();
  if (whole.rows == 0 || whole.columns == 0) return;
  // A block's share of a and of out stays in the second-level cache.
  constexpr int64_t kRows = 256, kColumns = 192;
  const int64_t height = BlockSize(whole.rows, Blocks(whole.rows, kRows), 8);
  const int64_t down = Blocks(whole.rows, height);
  const int64_t wanted = std::max(Blocks(whole.columns, kColumns), Blocks(2 * threads - 1, down));
  const int64_t width = BlockSize(whole.columns, wanted, 48), across = Blocks(whole.columns, width);
  const int64_t cost = whole.rows * whole.inner * whole.columns / 4;
  ParallelFor(down * across, cost, threads, [&](int64_t block) {
    const int64_t row = block / across * height, column = block % across * width;
    Product p = whole;
    p.rows = std::min(height, p.rows - row);
    p.columns = std::min(width, p.columns - column);
    p.a = p.a.From(row, 0);
    p.b = p.b.From(0, column);
    p.out += row * p.out_down + column;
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
