#include "dense.h"

#include "../parallel.h"
#include "../simd.h"

namespace asrkit {
namespace {

using Vector = float __attribute__((vector_size(32), aligned(4), may_alias));
// The sums of a tile, kRows by kWidth, fill 12 of the 16 registers of AVX2.
constexpr int kLanes = 8, kVectors = 4, kWidth = kLanes * kVectors, kRows = 3;
constexpr int kDepth = 8;  // The kernel's rows that are read side by side.

// Adds `x` [kCount, kDepth] times the columns of `kernel` from `column` on to a tile of `out`.
template <int kCount>
inline void AddTile(const float* x, const float* const* kernel, int64_t column, float* out,
                    int64_t stride) {
  Vector sums[kCount][kVectors];
  for (int r = 0; r < kCount; ++r) {
    for (int v = 0; v < kVectors; ++v) sums[r][v] = reinterpret_cast<Vector*>(out + r * stride)[v];
  }
#pragma GCC unroll 2
  for (int k = 0; k < kDepth; ++k) {
    for (int v = 0; v < kVectors; ++v) {
      const Vector weights = reinterpret_cast<const Vector*>(kernel[k] + column)[v];
      for (int r = 0; r < kCount; ++r) sums[r][v] += x[r * kDepth + k] * weights;
    }
  }
  for (int r = 0; r < kCount; ++r) {
    for (int v = 0; v < kVectors; ++v) reinterpret_cast<Vector*>(out + r * stride)[v] = sums[r][v];
  }
}

// Adds `x` [rows, kDepth] times kDepth rows of a kernel to `out` [rows, stride], from column
// `first` up to `end`.
ASRKIT_VECTORIZED void AddProduct(const float* x, int64_t rows, const float* const* kernel,
                                  int64_t first, int64_t end, float* out, int64_t stride) {
  for (int64_t column = first; column < end; column += kWidth) {
    for (int64_t row = 0; row < rows; row += kRows) {
      const float* own = x + row * kDepth;
      float* tile = out + row * stride + column;
      if (rows - row == 1) {
        AddTile<1>(own, kernel, column, tile, stride);
      } else if (rows - row == 2) {
        AddTile<2>(own, kernel, column, tile, stride);
      } else {
        AddTile<kRows>(own, kernel, column, tile, stride);
      }
    }
  }
}

}  // namespace

Dense::Dense(const float* kernel, const float* bias, int64_t inputs, int64_t outputs)
    : inputs_(inputs), outputs_(outputs), bias_(bias, bias + outputs) {
  // An odd number of tiles, so that the rows do not all compete for the same sets of the cache.
  bias_.resize(((outputs + kWidth - 1) / kWidth | 1) * kWidth);
  kernel_.resize(inputs * stride());
  for (int64_t i = 0; i < inputs; ++i) {
    std::copy_n(kernel + i * outputs, outputs, &kernel_[i * stride()]);
  }
}

Dense Dense::Only(const std::vector<int32_t>& outputs) const {
  std::vector<float> kernel, bias;
  for (int64_t i = 0; i < inputs_; ++i) {
    for (const int32_t each : outputs) kernel.push_back(kernel_[i * stride() + each]);
  }
  for (const int32_t each : outputs) bias.push_back(bias_[each]);
  return Dense(kernel.data(), bias.data(), inputs_, outputs.size());
}

std::vector<float> Dense::operator()(const std::vector<float>& x, int threads) const {
  const int64_t rows = x.size() / inputs_, tiles = stride() / kWidth;
  std::vector<const float*> kernel;  // Its rows that some input needs.
  std::vector<float> factors;        // Those inputs, [kernel.size() / kDepth, rows, kDepth].
  for (int64_t i = 0; i < inputs_; ++i) {
    bool is_used = false;
    for (int64_t row = 0; row < rows; ++row) is_used |= x[row * inputs_ + i] != 0;
    if (!is_used) continue;
    const int64_t k = kernel.size() % kDepth;
    if (k == 0) factors.resize(factors.size() + rows * kDepth);
    float* const group = &factors[factors.size() - rows * kDepth];
    for (int64_t row = 0; row < rows; ++row) group[row * kDepth + k] = x[row * inputs_ + i];
    kernel.push_back(&kernel_[i * stride()]);
  }
  while (kernel.size() % kDepth) kernel.push_back(kernel.back());  // Their factors are zero.

  std::vector<float> out;
  out.reserve(rows * stride());
  for (int64_t row = 0; row < rows; ++row) out.insert(out.end(), bias_.begin(), bias_.end());
  const int64_t parts = std::min<int64_t>(threads, tiles);
  ParallelFor(parts, kernel.size() * stride(), threads, [&](int64_t part) {
    const int64_t first = tiles * part / parts * kWidth, end = tiles * (part + 1) / parts * kWidth;
    for (size_t k = 0; k < kernel.size(); k += kDepth) {
      AddProduct(&factors[k * rows], rows, &kernel[k], first, end, out.data(), stride());
    }
  });
  return out;
}

}  // namespace asrkit
