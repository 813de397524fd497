// A frozen dense layer and its backward pass, with both operands rounded to 16-bit integers.
//
// A CPU multiplies twice as many of those at once as it does floats. The inner dimension goes in
// stretches of kDepth, within which each row of a and each column of b has its own scale.
#include <vector>

#include "../simd.h"
#include "fused.h"
#include "instruction_sets.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace asrkit {
namespace {

#ifdef __x86_64__
constexpr int64_t kDepth = 256, kPairs = kDepth / 2, kRows = 6, kWidth = 16, kColumns = 128;
constexpr float kLargestA = 4095, kLargestB = 2047;  // kDepth of their products fit in an int32.

// Two neighbours along the inner dimension, as the halves of an int32.
using Pair = uint32_t;

inline Pair Rounded(float first, float second) {
  constexpr float kRounder = 12582912.f;  // Adding it leaves an integer in the low bits.
  return (BitCast<uint32_t>(first + kRounder) & 0xffff) | BitCast<uint32_t>(second + kRounder)
                                                              << 16;
}

// These order magnitudes by their bits, so that a NaN wins, and reaches the result by its scale.
inline int32_t Magnitude(float x) { return BitCast<int32_t>(x) & 0x7fffffff; }
inline float Scale(int32_t magnitude, float largest) {
  return BitCast<float>(std::max(magnitude, Magnitude(1e-30f))) / largest;
}

// Rounds kDepth contiguous floats, and returns their scale.
inline float RoundRow(const float* row, float largest, Pair* pairs) {
  int32_t most = 0;
#pragma omp simd reduction(max : most)
  for (int k = 0; k < kDepth; ++k) most = std::max(most, Magnitude(row[k]));
  const float scale = Scale(most, largest), inverse = 1 / scale;
#pragma omp simd
  for (int k = 0; k < kPairs; ++k)
    pairs[k] = Rounded(row[2 * k] * inverse, row[2 * k + 1] * inverse);
  return scale;
}

// A stretch of kRows rows of a. Those past its last are zeros.
struct Band {
  Pair pairs[kRows][kPairs];
  float scales[kRows];
};

// A stretch of kWidth columns of b.
struct alignas(64) Strip {
  Pair pairs[kPairs][kWidth];
  float scales[kWidth];
};

__attribute__((flatten, target("avx2,fma"))) void RoundBand(Matrix a, int64_t rows, Band& band) {
  if (rows < kRows) band = {};
  for (int64_t i = 0; i < std::min(rows, kRows); ++i)
    band.scales[i] = RoundRow(a.From(i, 0).data, kLargestA, band.pairs[i]);
}

__attribute__((flatten, target("avx2,fma"))) void RoundStrips(Matrix b, Strip* strips) {
  if (b.column_stride != 1) {
    for (int64_t j = 0; j < kColumns; ++j) {
      Pair column[kPairs];
      Strip& strip = strips[j / kWidth];
      strip.scales[j % kWidth] = RoundRow(b.From(0, j).data, kLargestB, column);
      for (int k = 0; k < kPairs; ++k) strip.pairs[k][j % kWidth] = column[k];
    }
    return;
  }
  int32_t most[kColumns] = {};
  for (int k = 0; k < kDepth; ++k) {
    const float* row = b.From(k, 0).data;
#pragma omp simd
    for (int j = 0; j < kColumns; ++j) most[j] = std::max(most[j], Magnitude(row[j]));
  }
  float inverses[kColumns];
  for (int j = 0; j < kColumns; ++j)
    inverses[j] = 1 / (strips[j / kWidth].scales[j % kWidth] = Scale(most[j], kLargestB));
  for (int k = 0; k < kPairs; ++k) {
    for (int first = 0; first < kColumns; first += kWidth) {
      const float *even = b.From(2 * k, first).data, *odd = even + b.row_stride;
      Pair* pairs = strips[first / kWidth].pairs[k];
#pragma omp simd
      for (int j = 0; j < kWidth; ++j)
        pairs[j] = Rounded(even[j] * inverses[first + j], odd[j] * inverses[first + j]);
    }
  }
}

// Sets a tile of `rows` by kWidth to `start` plus the product of a band and a strip.
__attribute__((target("avx2,fma"))) inline void Tile(const Band& band, const Strip& strip,
                                                     int64_t rows, Matrix start, float* out,
                                                     int64_t stride) {
  typedef int32_t Sums __attribute__((vector_size(32)));
  Sums sums[kRows][2];
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) sums[i][0] = sums[i][1] = Sums{};
#pragma GCC unroll 1
  for (int k = 0; k < kPairs; ++k) {
    const auto* b = reinterpret_cast<const __m256i*>(strip.pairs[k]);
    const __m256i columns[] = {b[0], b[1]};
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const __m256i a = _mm256_set1_epi32(static_cast<int>(band.pairs[i][k]));
#pragma GCC unroll 2
      for (int j = 0; j < 2; ++j) {
        Sums sum = sums[i][j] + reinterpret_cast<Sums>(_mm256_madd_epi16(a, columns[j]));
        asm("" : "+x"(sum));  // Or GCC reorders the products, and runs out of registers.
        sums[i][j] = sum;
      }
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    if (i >= rows) return;
#pragma GCC unroll 2
    for (int j = 0; j < 2; ++j) {
      const __m256 scale = _mm256_load_ps(strip.scales + 8 * j) * band.scales[i];
      const __m256 first = start.data ? _mm256_loadu_ps(start.From(i, 8 * j).data) : __m256{};
      _mm256_storeu_ps(out + i * stride + 8 * j,
                       _mm256_fmadd_ps(__builtin_convertvector(sums[i][j], __m256), scale, first));
    }
  }
}

// The same for kWideStrips strips side by side, and with the same result, bit for bit.
constexpr int kWideStrips = 4;
__attribute__((target("avx512f,avx512vnni"))) void WideTile(const Band& band, const Strip* strips,
                                                            int64_t rows, Matrix start, float* out,
                                                            int64_t stride) {
  typedef int32_t Sums __attribute__((vector_size(64)));
  Sums sums[kRows][kWideStrips];
#pragma GCC unroll 24
  for (int n = 0; n < kRows * kWideStrips; ++n) sums[n / kWideStrips][n % kWideStrips] = Sums{};
#pragma GCC unroll 1
  for (int k = 0; k < kPairs; ++k) {
    __m512i columns[kWideStrips];
#pragma GCC unroll 4
    for (int j = 0; j < kWideStrips; ++j) columns[j] = _mm512_load_si512(strips[j].pairs[k]);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const __m512i a = _mm512_set1_epi32(static_cast<int>(band.pairs[i][k]));
#pragma GCC unroll 4
      for (int j = 0; j < kWideStrips; ++j) {  // With the intrinsic, GCC copies each sum twice.
        Sums sum = sums[i][j];
        asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(columns[j]));
        sums[i][j] = sum;
      }
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
    if (i >= rows) return;
#pragma GCC unroll 4
    for (int j = 0; j < kWideStrips; ++j) {
      const __m512 scale = _mm512_load_ps(strips[j].scales) * band.scales[i];
      const __m512 first = start.data ? _mm512_loadu_ps(start.From(i, kWidth * j).data) : __m512{};
      _mm512_storeu_ps(out + i * stride + kWidth * j,
                       _mm512_fmadd_ps(__builtin_convertvector(sums[i][j], __m512), scale, first));
    }
  }
}

// Computes kColumns columns of the result, kStep strips at a time. `bands` is [stretches, bands].
template <int kStep>
__attribute__((flatten, target("avx2,fma"))) void Columns(const Product& p, const Band* bands,
                                                          int64_t column) {
  constexpr int64_t kStrips = kColumns / kWidth, kLines = kDepth * kColumns / 16;
  static thread_local std::vector<Strip> strips(kStrips);
  const int64_t lines_per_tile = kLines / ((p.rows + kRows - 1) / kRows * kStrips / kStep) + 1;
  for (int64_t k = 0; k < p.inner; k += kDepth) {
    RoundStrips(p.b.From(k, column), strips.data());
    const Matrix start = k ? Matrix{p.out, p.out_stride} : p.start;
    int64_t line = k + kDepth < p.inner ? 0 : kLines;  // Of the next stretch of b, to prefetch.
    for (int64_t row = 0; row < p.rows; row += kRows, ++bands) {
      for (int64_t strip = 0; strip < kStrips; strip += kStep) {
        for (const int64_t end = std::min(line + lines_per_tile, kLines); line < end; ++line) {
          const Matrix next = p.b.column_stride == 1
                                  ? p.b.From(k + kDepth + line / 8, column + line % 8 * 16)
                                  : p.b.From(k + kDepth + line % 16 * 16, column + line / 16);
          __builtin_prefetch(next.data, 0, 2);
        }
        const int64_t j = column + strip * kWidth, rows = std::min(kRows, p.rows - row);
        float* out = p.out + row * p.out_stride + j;
        for (int64_t n = 0; n < rows * kStep; ++n)
          __builtin_prefetch(out + n / kStep * p.out_stride + n % kStep * kWidth, 1);
        const Matrix first = start.data ? start.From(row, j) : start;
        if constexpr (kStep == 1) {
          Tile(*bands, strips[strip], rows, first, out, p.out_stride);
        } else {
          WideTile(*bands, &strips[strip], rows, first, out, p.out_stride);
        }
      }
    }
  }
}

// Computes a product whose `a` has contiguous rows, and returns whether it could.
bool MultiplyRounded(const Product& p, int threads) {
  // AVX-512 without VNNI multiplies floats as fast as integers.
  static const bool is_wide = HasAvx512() && __builtin_cpu_supports("avx512vnni");
  static const bool gains = is_wide || (HasAvx2() && !HasAvx512());
  if (!gains || p.inner % kDepth || p.columns % kColumns || !p.inner || !p.rows) return false;
  const int64_t count = (p.rows + kRows - 1) / kRows, stretches = p.inner / kDepth;
  static thread_local std::vector<Band> storage;
  storage.resize(std::max<size_t>(storage.size(), stretches * count));
  Band* const bands = storage.data();
  ParallelFor(count, p.rows * p.inner, threads, [&](int64_t n) {
    for (int64_t k = 0; k < stretches; ++k)
      RoundBand(p.a.From(n * kRows, k * kDepth), p.rows - n * kRows, bands[k * count + n]);
  });
  ParallelFor(p.columns / kColumns, p.rows * p.inner * p.columns / 8, threads, [&](int64_t n) {
    (is_wide ? Columns<kWideStrips> : Columns<1>)(p, bands, n * kColumns);
  });
  return true;
}
#else
bool MultiplyRounded(const Product&, int) { return false; }
#endif

void MultiplyRoundedIfFaster(const Product& product, int threads) {
  if (!MultiplyRounded(product, threads)) Multiply(product, threads);
}

struct RoundedLinear : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return {"AsrkitRoundedLinear",
            {{"x", "float", "NI"}, {"kernel", "float", "IO"}, {"bias", "float", "O"}},
            {{"y", "float", "NO"}},
            {"threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const int64_t in = call.Size('I'), out = call.Size('O');
    const Matrix x{call.Input<float>("x"), in}, kernel{call.Input<float>("kernel"), out};
    const Matrix bias{call.Input<float>("bias"), 0};
    MultiplyRoundedIfFaster(
        {call.Size('N'), in, out, x, kernel, call.Output<float>("y"), out, bias}, threads_);
  }
};

struct RoundedLinearGradient : Threaded {
  using Threaded::Threaded;

  static Signature Describe() {
    return {"AsrkitRoundedLinearGradient",
            {{"upstream", "float", "NO"}, {"kernel", "float", "IO"}},
            {{"by_x", "float", "NI"}},
            {"threads: int >= 1"}};
  }

  void Compute(Call& call) const {
    const int64_t in = call.Size('I'), out = call.Size('O');
    const Matrix up{call.Input<float>("upstream"), out}, kernel{call.Input<float>("kernel"), out};
    MultiplyRoundedIfFaster(
        {call.Size('N'), out, in, up, kernel.Transposed(), call.Output<float>("by_x"), in},
        threads_);
  }
};

[[maybe_unused]] const bool registered =
    Register<RoundedLinear>() && Register<RoundedLinearGradient>();

}  // namespace
}  // namespace asrkit
