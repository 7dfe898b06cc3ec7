// The routines of libremul_blas.so; see docs/blas.md.

#include <cstdint>
#include <type_traits>

#include "client/blas/call.h"
#include "client/blas/dispatch.h"
#include "client/blas/interfaces.h"
#include "client/blas/own_blas.h"

namespace remul::blas {
namespace {

// One exported name: the program's routine of that name, and its gemm.
struct Symbol {
  OwnRoutine asked;
  OwnRoutine gemm;
};

template <typename Api, Routine kRoutine, typename... Arguments>
__attribute__((noinline)) void RunLarge(void* asked, void* gemm,
                                        Arguments... arguments) {
  const auto run_own = [=] {
    Api::template Invoke<kRoutine>(asked, arguments...);
  };
  Dispatch(
      Api::template Read<CallReader<Api, kRoutine>>(arguments...),
      {Api::Run, gemm, asked},
      [](const void* run) { (*static_cast<decltype(&run_own)>(run))(); },
      &run_own);
}

template <typename Api, Routine kRoutine, typename... Arguments>
__attribute__((always_inline)) inline void Run(Symbol& symbol,
                                               const void* caller,
                                               Arguments... arguments) {
  void* const asked = symbol.asked.For(caller);
  if (asked == nullptr) symbol.asked.Abort();
  if (ReadFlops<Api, kRoutine>(arguments...) <
      dispatch_flops.load(std::memory_order_relaxed)) [[likely]]
    return Api::template Invoke<kRoutine>(asked, arguments...);
  RunLarge<Api, kRoutine>(asked, symbol.gemm.For(caller), arguments...);
}

// herk's alpha, and the beta of herk and her2k, are real.
template <typename Api, bool kReal>
using Scalar =
    std::conditional_t<kReal, typename Api::RealScalar, typename Api::Scalar>;

}  // namespace

// AddressSanitizer ends a program in which another library is loaded first,
// lest that replace malloc. This one does not.
extern "C" const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types.

// Each family's parameters, and then the same as arguments.
#define REMUL_GEMM_PARAMETERS(Api, routine)                              \
  Api::Flag op_a, Api::Flag op_b, Api::Size m, Api::Size n, Api::Size k, \
      Api::Scalar alpha, const void *a, Api::Size lda, const void *b,    \
      Api::Size ldb, Api::Scalar beta, void *c, Api::Size ldc
#define REMUL_GEMM_ARGUMENTS \
  op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc

#define REMUL_SYMM_PARAMETERS(Api, routine)                                    \
  Api::Flag side, Api::Flag uplo, Api::Size m, Api::Size n, Api::Scalar alpha, \
      const void *a, Api::Size lda, const void *b, Api::Size ldb,              \
      Api::Scalar beta, void *c, Api::Size ldc
#define REMUL_SYMM_ARGUMENTS \
  side, uplo, m, n, alpha, a, lda, b, ldb, beta, c, ldc

#define REMUL_SYRK_PARAMETERS(Api, routine)                                  \
  Api::Flag uplo, Api::Flag op, Api::Size n, Api::Size k,                    \
      Scalar<Api, IsHermitian(routine)> alpha, const void *a, Api::Size lda, \
      Scalar<Api, IsHermitian(routine)> beta, void *c, Api::Size ldc
#define REMUL_SYRK_ARGUMENTS uplo, op, n, k, alpha, a, lda, beta, c, ldc

#define REMUL_SYR2K_PARAMETERS(Api, routine)                                 \
  Api::Flag uplo, Api::Flag op, Api::Size n, Api::Size k, Api::Scalar alpha, \
      const void *a, Api::Size lda, const void *b, Api::Size ldb,            \
      Scalar<Api, IsHermitian(routine)> beta, void *c, Api::Size ldc
#define REMUL_SYR2K_ARGUMENTS \
  uplo, op, n, k, alpha, a, lda, b, ldb, beta, c, ldc

#define REMUL_TRMM_PARAMETERS(Api, routine)                         \
  Api::Flag side, Api::Flag uplo, Api::Flag op, Api::Flag diagonal, \
      Api::Size m, Api::Size n, Api::Scalar alpha, const void *a,   \
      Api::Size lda, void *b, Api::Size ldb
#define REMUL_TRMM_ARGUMENTS \
  side, uplo, op, diagonal, m, n, alpha, a, lda, b, ldb

// Defines the routine PREFIX NAME SUFFIX. CBLAS gives a further argument, which
// names its first parameter.
#define REMUL_SYMBOL(prefix, name, suffix, Api, routine, FAMILY, ...)          \
  extern "C" void prefix##name##suffix(__VA_OPT__(                             \
      int __VA_ARGS__, ) REMUL_##FAMILY##_PARAMETERS(Api, Routine::routine)) { \
    static constinit Symbol symbol{OwnRoutine(#prefix #name #suffix),          \
                                   OwnRoutine(#prefix "gemm" #suffix)};        \
    Run<Api, Routine::routine>(symbol, __builtin_return_address(0),            \
                               __VA_OPT__(__VA_ARGS__, )                       \
                                   REMUL_##FAMILY##_ARGUMENTS);                \
  }

// The standard names, then those in the wheels of NumPy 1, SciPy and NumPy 2.
#define REMUL_ROUTINE(x, name, routine, FAMILY)                             \
  REMUL_SYMBOL(x, name, _, x##Fortran32, routine, FAMILY)                   \
  REMUL_SYMBOL(cblas_##x, name, , x##Cblas32, routine, FAMILY, order)       \
  REMUL_SYMBOL(x, name, _64_, x##Fortran64, routine, FAMILY)                \
  REMUL_SYMBOL(cblas_##x, name, 64_, x##Cblas64, routine, FAMILY, order)    \
  REMUL_SYMBOL(scipy_##x, name, _, x##Fortran32, routine, FAMILY)           \
  REMUL_SYMBOL(scipy_cblas_##x, name, , x##Cblas32, routine, FAMILY, order) \
  REMUL_SYMBOL(scipy_##x, name, _64_, x##Fortran64, routine, FAMILY)        \
  REMUL_SYMBOL(scipy_cblas_##x, name, 64_, x##Cblas64, routine, FAMILY, order)

#define REMUL_ROUTINES(x, type)                \
  using x##Fortran32 = Fortran<type, int32_t>; \
  using x##Fortran64 = Fortran<type, int64_t>; \
  using x##Cblas32 = Cblas<type, int32_t>;     \
  using x##Cblas64 = Cblas<type, int64_t>;     \
  REMUL_ROUTINE(x, gemm, kGemm, GEMM)          \
  REMUL_ROUTINE(x, symm, kSymm, SYMM)          \
  REMUL_ROUTINE(x, syrk, kSyrk, SYRK)          \
  REMUL_ROUTINE(x, syr2k, kSyr2k, SYR2K)       \
  REMUL_ROUTINE(x, trmm, kTrmm, TRMM)          \
  REMUL_ROUTINE(x, trsm, kTrsm, TRMM)

#define REMUL_HERMITIAN_ROUTINES(x)   \
  REMUL_ROUTINE(x, hemm, kHemm, SYMM) \
  REMUL_ROUTINE(x, herk, kHerk, SYRK) \
  REMUL_ROUTINE(x, her2k, kHer2k, SYR2K)
// NOLINTEND(bugprone-macro-parentheses)

REMUL_ROUTINES(s, Type::kS)
REMUL_ROUTINES(d, Type::kD)
REMUL_ROUTINES(c, Type::kC)
REMUL_ROUTINES(z, Type::kZ)
REMUL_HERMITIAN_ROUTINES(c)
REMUL_HERMITIAN_ROUTINES(z)

}  // namespace remul::blas
