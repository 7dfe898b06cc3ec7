#ifndef REMUL_CLIENT_BLAS_GEMM_H_
#define REMUL_CLIENT_BLAS_GEMM_H_

// What passes between the preloaded library and its client part.

#include <cstdint>

namespace remul::blas {

enum class Type : uint8_t { kS, kD, kC, kZ };
enum class Op : uint8_t { kNone, kTranspose, kConjugate, kUnknown };

constexpr bool IsComplex(Type type) { return type >= Type::kC; }

constexpr double Flops(Type type, int64_t m, int64_t n, int64_t k) {
  return (IsComplex(type) ? 8 : 2) * static_cast<double>(m) *
         static_cast<double>(n) * static_cast<double>(k);
}

// A row-major matrix whose rows begin `ld` elements apart.
struct Factor {
  Op op;
  const void* data;
  int64_t ld;
};

// C = alpha * op(A) @ op(B) + beta * C, in row-major order.
struct Gemm {
  double flops() const { return Flops(type, m, n, k); }

  Type type;
  int64_t m;
  int64_t n;
  int64_t k;
  // Each points at one element of the type.
  const void* alpha;
  const void* beta;
  Factor a;
  Factor b;
  void* c;
  int64_t ldc;
};

// The routine that the program would have called.
struct OwnGemm {
  // Multiplies two packed matrices of size `n` into `c`, to be timed.
  void (*square)(void* routine, int64_t n, const void* a, const void* b,
                 void* c);
  void* routine;
};

// Runs `gemm`, which is valid and not empty, on the server: if that beats
// `own`, or always if `own` is null. False if it is left for the caller to run.
extern "C" bool RemulBlasOffload(const Gemm* gemm, const OwnGemm* own);

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_GEMM_H_
