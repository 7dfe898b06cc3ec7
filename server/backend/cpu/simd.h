#ifndef REMUL_SERVER_BACKEND_CPU_SIMD_H_
#define REMUL_SERVER_BACKEND_CPU_SIMD_H_

// Compiles code once for each width of vector registers, and runs the widest
// that the processor has.

#include <type_traits>

namespace remul::server {

// How many floats a register holds.
template <int kCount>
using SimdLanes = std::integral_constant<int, kCount>;

#ifdef __x86_64__

// With FMA, which all code for AVX2 here uses too.
inline bool HasAvx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

template <typename Work>
[[gnu::target("avx512f,avx512bw,avx512vl,avx2,fma"), gnu::flatten]] auto
WithAvx512(const Work& work) {
  return work(SimdLanes<16>());
}

template <typename Work>
[[gnu::target("avx2,fma"), gnu::flatten]] auto WithAvx2(const Work& work) {
  return work(SimdLanes<8>());
}

#endif

// Returns work(SimdLanes<N>()), with all that it calls inlined.
template <typename Work>
auto WithSimd(const Work& work) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
    return WithAvx512(work);
  if (HasAvx2()) return WithAvx2(work);
#endif
  return work(SimdLanes<4>());
}

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CPU_SIMD_H_
