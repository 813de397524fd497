// Transposes a block of 4 by 4 floats in registers.
#pragma once

#include <cstdint>
#include <cstring>

namespace asrkit {

inline void Transpose4x4(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  typedef float Four __attribute__((vector_size(16)));
  const auto low = [](Four a, Four b) { return Four{a[0], b[0], a[1], b[1]}; };
  const auto high = [](Four a, Four b) { return Four{a[2], b[2], a[3], b[3]}; };
  Four x[4];
  for (int i = 0; i < 4; ++i) std::memcpy(x + i, from + i * from_stride, sizeof(Four));
  const Four a = low(x[0], x[2]), b = low(x[1], x[3]), c = high(x[0], x[2]), d = high(x[1], x[3]);
  const Four y[] = {low(a, b), high(a, b), low(c, d), high(c, d)};
  for (int i = 0; i < 4; ++i) std::memcpy(to + i * to_stride, y + i, sizeof(Four));
}

}  // namespace asrkit
