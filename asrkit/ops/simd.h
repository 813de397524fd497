// Branch-free arithmetic that compilers vectorise inside `#pragma omp simd` loops.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>

// Compiles a function once per instruction set, and picks one when the library loads.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define ASRKIT_ALSO_FOR(...) __attribute__((flatten, target_clones(__VA_ARGS__, "default")))
#else
#define ASRKIT_ALSO_FOR(...)
#endif
#define ASRKIT_VECTORIZED_UNFUSED ASRKIT_ALSO_FOR("avx2")
#if __GNUC__ >= 12
// AVX-512, and AVX2 with fused multiply-add.
#define ASRKIT_VECTORIZED ASRKIT_ALSO_FOR("arch=x86-64-v4", "arch=x86-64-v3")
#else
#define ASRKIT_VECTORIZED ASRKIT_VECTORIZED_UNFUSED
#endif

namespace asrkit {

constexpr double kPi = 3.14159265358979323846;
constexpr float kLn2 = 0.69314718055994531f;

template <class To, class From>
inline To BitCast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Returns e^x for x <= 88, to about 2e-7. Gives 0 below -87, where floats stop being normal.
inline float Exp(float x) {
  constexpr float kRounder =
      12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits.
  const float shifted = x * (1 / kLn2) + kRounder;
  const float n = shifted - kRounder;
  // x = n ln 2 + r. ln 2 is split so that the first product is exact.
  const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  float series = 1.f / 720;
  series = series * r + 1.f / 120;
  series = series * r + 1.f / 24;
  series = series * r + 1.f / 6;
  series = series * r + 0.5f;
  series = series * r + 1;
  series = series * r + 1;
  const float power = BitCast<float>((BitCast<uint32_t>(shifted) + 127) << 23);
  return x < -87.f ? 0.f : series * power;
}

// Returns ln x for positive normal x, to about 1e-7. NaN and infinity give NaN.
inline float Log(float x) {
  // x = 2^n m, with m within a factor of sqrt(2) of 1; ln m = 2 atanh((m - 1) / (m + 1)).
  const uint32_t bits = BitCast<uint32_t>(x);
  const int32_t n = static_cast<int32_t>(bits - 0x3f3504f3) >> 23;
  const float m = BitCast<float>(bits - (static_cast<uint32_t>(n) << 23));
  const float z = (m - 1) / (m + 1), z2 = z * z;
  const float series = 1 + z2 * (1.f / 3 + z2 * (1.f / 5 + z2 * (1.f / 7 + z2 * (1.f / 9))));
  return 2 * z * series + n * kLn2 + (x - x);
}

}  // namespace asrkit
