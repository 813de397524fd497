#include "matrix.h"

#include "../parallel.h"
#include "../simd.h"
#include "instruction_sets.h"
#include "matrix_rows.h"
#include "matrix_tiles.h"

namespace asrkit {
namespace {

using Kernel = void (*)(const Product&);

// The kernels for one instruction set. All add an element's terms in the same order, so which of
// them runs changes no bit. All but `tiles` take only whole multiples of kWholeColumns.
struct Kernels {
  Kernel tiles, few_rows, few_rows_transposed;
};
constexpr int64_t kWholeColumns = 32;

Kernels Fastest() {
#ifdef __x86_64__
  if (HasAvx512()) {
    return {Avx512<Tiles<16, 8>::Multiply>, Avx512<FewRows<16>::Multiply>,
            Avx2<FewRows<8>::MultiplyTransposed>};
  }
  if (HasAvx2()) {
    return {Avx2<Tiles<8, 4>::Multiply>, Avx2<FewRows<8>::Multiply>,
            Avx2<FewRows<8>::MultiplyTransposed>};
  }
#endif
  return {Portable<Tiles<4, 4>::Multiply>, Portable<FewRows<4>::Multiply>, nullptr};
}

int64_t Blocks(int64_t size, int64_t block) { return (size + block - 1) / block; }

// An axis of `whole` elements, cut into about `wanted` nearly equal blocks of whole tiles.
struct Partition {
  int64_t size() const { return Blocks(Blocks(whole, wanted), tile) * tile; }
  int64_t count() const { return Blocks(whole, size()); }
  bool can_split() const { return size() > std::max<int64_t>(tile, 48); }
  int64_t whole, tile, wanted;
};

// Returns the part of a product that gives a block of its result.
Product Block(Product p, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  p.rows = std::min(rows, p.rows - row);
  p.columns = std::min(columns, p.columns - column);
  p.a = p.a.From(row, 0);
  p.b = p.b.From(0, column);
  p.out += row * p.out_stride + column;
  if (p.start.data) p.start = p.start.From(row, column);
  return p;
}

// Runs a kernel on blocks of the result. Where they are few, it makes them smaller, until their
// number is a multiple of the threads.
void InBlocks(Kernel multiply, const Product& whole, Partition rows, Partition columns,
              int threads) {
  if (whole.rows == 0 || whole.columns == 0) return;
  const auto blocks = [&] { return rows.count() * columns.count(); };
  while (blocks() % threads && blocks() < 4 * threads &&
         (rows.can_split() || columns.can_split())) {
    const bool is_wide = columns.size() > rows.size() && columns.can_split();
    ++(is_wide || !rows.can_split() ? columns : rows).wanted;
  }
  const int64_t height = rows.size(), width = columns.size(), blocks_across = columns.count();
  const int64_t cost = std::max<int64_t>(whole.rows, 8) * whole.inner * whole.columns / 4;
  ParallelFor(blocks(), cost, threads, [&](int64_t i) {
    multiply(Block(whole, i / blocks_across * height, height, i % blocks_across * width, width));
  });
}

}  // namespace

void Multiply(const Product& whole, int threads) {
  static const Kernels kernels = Fastest();
  const bool is_large = whole.inner * whole.columns >= 1 << 17 && whole.a.column_stride == 1;
  Kernel kernel = nullptr;
  if (is_large && whole.rows <= FewRows<8>::kMostRows) {
    if (whole.b.row_stride == 1) kernel = kernels.few_rows_transposed;
    if (whole.b.column_stride == 1) kernel = kernels.few_rows;
  }
  const int64_t done = kernel ? whole.columns / kWholeColumns * kWholeColumns : 0;
  InBlocks(kernel, Block(whole, 0, whole.rows, 0, done), {whole.rows, 24, 1},
           {done, kWholeColumns, Blocks(done, 2048)}, threads);
  // A block's share of b and of out stays in the second-level cache.
  const Product rest = Block(whole, 0, whole.rows, done, whole.columns);
  InBlocks(kernels.tiles, rest, {rest.rows, 8, Blocks(rest.rows, 512)},
           {rest.columns, 48, Blocks(rest.columns, 192)}, threads);
}

ASRKIT_VECTORIZED void AddRows(const float* rows, int64_t count, int64_t size, float* sum) {
  for (int64_t row = 0; row < count; ++row) {
#pragma omp simd
    for (int64_t i = 0; i < size; ++i) sum[i] += rows[row * size + i];
  }
}

}  // namespace asrkit
