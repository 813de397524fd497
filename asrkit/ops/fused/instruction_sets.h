// Compiles a function for a given instruction set, for kernels whose tiles differ between the sets.
#pragma once

namespace asrkit {

template <auto kFunction, class Argument>
__attribute__((flatten)) void Portable(const Argument& argument) {
  kFunction(argument);
}

#ifdef __x86_64__
template <auto kFunction, class Argument>
__attribute__((flatten, target("avx2,fma"))) void Avx2(const Argument& argument) {
  kFunction(argument);
}

template <auto kFunction, class Argument>
__attribute__((flatten, target("avx512f,fma"))) void Avx512(const Argument& argument) {
  kFunction(argument);
}

inline bool HasAvx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
inline bool HasAvx512() { return __builtin_cpu_supports("avx512f"); }
#endif

}  // namespace asrkit
