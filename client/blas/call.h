#ifndef REMUL_CLIENT_BLAS_CALL_H_
#define REMUL_CLIENT_BLAS_CALL_H_

// What passes between the preloaded library and its client part.

#include <complex>
#include <cstdint>
#include <utility>

namespace remul::blas {

enum class Routine : uint8_t {
  kGemm,
  kSymm,
  kHemm,
  kSyrk,
  kHerk,
  kSyr2k,
  kHer2k,
  kTrmm,
  kTrsm
};
enum class Type : uint8_t { kS, kD, kC, kZ };

// The values of these four are in CBLAS's order.
enum class Op : uint8_t { kNone, kTranspose, kConjugate, kUnknown };
enum class Triangle : uint8_t { kUpper, kLower, kUnknown };
enum class Diagonal : uint8_t { kStored, kUnit, kUnknown };
enum class Side : uint8_t { kLeft, kRight, kUnknown };

constexpr bool IsComplex(Type type) { return type >= Type::kC; }
constexpr int64_t BytesOf(Type type) {
  return type == Type::kS ? 4 : (type == Type::kZ ? 16 : 8);
}
constexpr bool IsHermitian(Routine routine) {
  return routine == Routine::kHemm || routine == Routine::kHerk ||
         routine == Routine::kHer2k;
}
constexpr bool IsRankUpdate(Routine routine) {
  return routine >= Routine::kSyrk && routine <= Routine::kHer2k;
}
// How many products a routine adds up.
constexpr int TermsOf(Routine routine) {
  return routine == Routine::kSyr2k || routine == Routine::kHer2k ? 2 : 1;
}
constexpr bool IsTriangular(Routine routine) {
  return routine >= Routine::kTrmm;
}

constexpr double FlopsOf(Routine routine, Type type, int64_t m, int64_t n,
                         int64_t k) {
  const int whole = IsComplex(type) ? 8 : 2;
  const bool halved = IsRankUpdate(routine) || IsTriangular(routine);
  const int each = TermsOf(routine) * (halved ? whole / 2 : whole);
  return each * static_cast<double>(m) * static_cast<double>(n) *
         static_cast<double>(k);
}

// A row-major matrix whose rows begin `ld` elements apart.
struct Factor {
  Op op;
  const void* data;
  int64_t ld;
};

// A call of any routine, as the nearest product in row-major order:
//
//   C[m, n] = alpha * op(A)[m, k] @ op(B)[k, n] + beta * C
//
// symm, hemm    The factor on `side` is symmetric, and has only `triangle`.
// syrk, herk    A and B are one matrix, and C has only `triangle`.
// syr2k, her2k  Likewise for C. A second term has A and B's matrices swapped.
// trmm, trsm    The factor on `side` has only `triangle`, and the other is C.
//               trsm takes the inverse of the first.
struct Call {
  double flops() const { return FlopsOf(routine, type, m, n, k); }
  bool reads_c() const { return beta != 0.0 || IsTriangular(routine); }
  const Factor& on_side() const { return side == Side::kLeft ? a : b; }
  Factor& on_side() { return side == Side::kLeft ? a : b; }

  // The same memory, read in the other order: C' = op(B)' @ op(A)'.
  Call Transposed() const {
    Call other = *this;
    std::swap(other.m, other.n);
    std::swap(other.a, other.b);
    if (side != Side::kUnknown)
      other.side = side == Side::kLeft ? Side::kRight : Side::kLeft;
    if (triangle != Triangle::kUnknown) {
      other.triangle =
          triangle == Triangle::kUpper ? Triangle::kLower : Triangle::kUpper;
    }
    return other;
  }

  Routine routine = Routine::kGemm;
  Type type;
  Side side = Side::kLeft;
  Triangle triangle = Triangle::kUpper;
  Diagonal diagonal = Diagonal::kStored;
  int64_t m;
  int64_t n;
  int64_t k;
  std::complex<double> alpha;
  std::complex<double> beta;
  Factor a;
  Factor b;
  void* c;
  int64_t ldc;
};

// The BLAS that the program would have called.
struct OwnBlas {
  // `call` is a gemm, or else a part of the trmm or trsm that was asked for.
  void Run(const Call& call) const {
    run(call.routine == Routine::kGemm ? gemm : asked, call);
  }

  void (*run)(void* routine, const Call& call);
  void* gemm;
  void* asked;
};

// Which calls are sent.
struct Policy {
  double least_flops;
  // Whether a call must also be estimated to be quicker on the server.
  bool weigh;
};

struct Outcome {
  // False if the call is left, as it was, for the caller to run.
  bool done = false;
  // What became of it and why, for the log.
  char text[512] = "";
};

// Offers the server `call`, which is valid and not empty.
extern "C" void RemulBlasOffload(const Call* call, const OwnBlas* own,
                                 const Policy* policy, Outcome* outcome);

}  // namespace remul::blas

#endif  // REMUL_CLIENT_BLAS_CALL_H_
