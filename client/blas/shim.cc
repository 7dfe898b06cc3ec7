// The routines of libremul_blas.so; see docs/blas.md.

#include <dlfcn.h>
#include <sys/auxv.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "client/blas/gemm.h"
#include "client/blas/own_blas.h"

namespace remul::blas {
namespace {

constexpr double kNever = __builtin_inf();

// Smaller products go straight to the program's BLAS. By default, those are the
// ones that could not pay for asking.
std::atomic<double> least_flops = 1e9;
// Whether the larger ones are sent only where the link makes that quicker.
bool weigh = true;
// Of the client part. It is made early, as the program may change its folder.
char client_path[PATH_MAX + 32];

// True while this thread is in the program's BLAS for a large product, which
// may call one of our routines from another.
thread_local bool inside = false;

__attribute__((constructor)) void Configure() {
  Dl_info self;
  if (dladdr(client_path, &self) != 0 &&
      realpath(self.dli_fname, client_path) != nullptr) {
    std::snprintf(std::strrchr(client_path, '/'), 32,
                  "/libremul_blas_client.so");
  }
  const char* text = std::getenv("REMUL_BLAS_MIN_FLOPS");
  if (text != nullptr && *text != '\0') {
    char* end = nullptr;
    const double flops = std::strtod(text, &end);
    if (end != text && end[std::strspn(end, " \t\r\n")] == '\0' && flops >= 0) {
      least_flops = flops;
      weigh = false;
    } else {
      std::fputs(
          "remul: REMUL_BLAS_MIN_FLOPS is ignored; it must be a number, zero "
          "or more, such as 0 or 1e10\n",
          stderr);
    }
  }
  // A daemon that inherits the preload would wait for itself.
  if (std::strcmp(program_invocation_short_name, "remuld") == 0)
    least_flops = kNever;
}

// One that GCC has linked statically shows only by the dlopen that it gives the
// program.
bool HasSanitizer() {
  if (dlsym(RTLD_DEFAULT, "__sanitizer_get_allocated_size") != nullptr)
    return true;
  Dl_info program;
  Dl_info opener;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return dladdr(reinterpret_cast<void*>(getauxval(AT_PHDR)), &program) != 0 &&
         dladdr(dlsym(RTLD_DEFAULT, "dlopen"), &opener) != 0 &&
         program.dli_fbase == opener.dli_fbase;
}

// Null if the client part cannot be loaded.
auto* LoadOffload() {
  using Offload = decltype(&RemulBlasOffload);
  static std::atomic<Offload> loaded = nullptr;
  if (loaded != nullptr) return loaded.load();
  // It sees its own gRPC, protobuf and Abseil first, and the program sees none.
  // A sanitizer would end the program for loading it so.
  const bool sanitized = HasSanitizer();
  void* library =
      sanitized ? nullptr
                : dlopen(client_path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  if (library != nullptr) {
    loaded = reinterpret_cast<Offload>(dlsym(library, "RemulBlasOffload"));
  } else if (least_flops.exchange(kNever) != kNever) {
    std::fprintf(
        stderr, "remul: using the program's own BLAS: %s\n",
        sanitized ? "the program is built with a sanitizer" : dlerror());
  }
  return loaded.load();
}

template <Type kType>
using Real =
    std::conditional_t<kType == Type::kS || kType == Type::kC, float, double>;

// NOLINTBEGIN(google-readability-casting): it finds casts where there are none.
template <Type kType>
constexpr Real<kType> kOne[2] = {1, 0};
template <Type kType>
constexpr Real<kType> kZero[2] = {0, 0};
// NOLINTEND(google-readability-casting)

// False for a bad argument, which the program's BLAS reports in its own way,
// and where there is nothing to multiply, so that A and B may not be read.
template <Type kType>
bool IsProduct(const Gemm& gemm) {
  const auto fits = [](const Factor& factor, int64_t rows, int64_t columns) {
    return factor.op != Op::kUnknown &&
           factor.ld >= (factor.op == Op::kNone ? columns : rows);
  };
  const auto* alpha = static_cast<const Real<kType>*>(gemm.alpha);
  return gemm.m > 0 && gemm.n > 0 && gemm.k > 0 &&
         fits(gemm.a, gemm.m, gemm.k) && fits(gemm.b, gemm.k, gemm.n) &&
         gemm.ldc >= gemm.n &&
         (alpha[0] != 0 || (IsComplex(kType) && alpha[1] != 0));
}

// The same memory, read in the other order: C' = op(B)' @ op(A)'.
Gemm FromColumnMajor(const Gemm& gemm) {
  return {gemm.type, gemm.n, gemm.m, gemm.k, gemm.alpha,
          gemm.beta, gemm.b, gemm.a, gemm.c, gemm.ldc};
}

template <Type kType>
bool IsSmall(int64_t m, int64_t n, int64_t k) {
  return Flops(kType, m, n, k) < least_flops.load(std::memory_order_relaxed);
}

// Sends `gemm`, or else calls `run_own`.
template <Type kType, typename RunOwn>
void RunLarge(const Gemm& gemm, const OwnGemm& own, const RunOwn& run_own) {
  if (inside || !IsProduct<kType>(gemm)) return run_own();
  inside = true;
  const int saved_errno = errno;
  auto* const offload = LoadOffload();
  const bool done =
      offload != nullptr && offload(&gemm, weigh ? &own : nullptr);
  errno = saved_errno;
  if (!done) run_own();
  inside = false;
}

// `Int` is the width of sizes that the routine's name implies.
template <Type kType, typename Int>
struct Fortran {
  // Fortran adds the length of each string.
  using Routine = void (*)(const char*, const char*, const void*, const void*,
                           const void*, const void*, const void*, const void*,
                           const void*, const void*, const void*, void*,
                           const void*, size_t, size_t);

  static Op ToOp(char letter) {
    switch (letter | ' ') {
      case 'n':
        return Op::kNone;
      case 't':
        return Op::kTranspose;
      case 'c':
        return Op::kConjugate;
      default:
        return Op::kUnknown;
    }
  }

  static void Square(void* own, int64_t n, const void* a, const void* b,
                     void* c) {
    reinterpret_cast<Routine>(own)("N", "N", &n, &n, &n, kOne<kType>, a, &n, b,
                                   &n, kZero<kType>, c, &n, 1, 1);
  }

  __attribute__((always_inline)) static void Run(
      void* own, const char* op_a, const char* op_b, const Int* m, const Int* n,
      const Int* k, const void* alpha, const void* a, const Int* lda,
      const void* b, const Int* ldb, const void* beta, void* c,
      const Int* ldc) {
    const auto run_own = [=] {
      reinterpret_cast<Routine>(own)(op_a, op_b, m, n, k, alpha, a, lda, b, ldb,
                                     beta, c, ldc, 1, 1);
    };
    if (IsSmall<kType>(*m, *n, *k)) [[likely]]
      return run_own();
    RunLarge<kType>(FromColumnMajor({kType,
                                     *m,
                                     *n,
                                     *k,
                                     alpha,
                                     beta,
                                     {ToOp(*op_a), a, *lda},
                                     {ToOp(*op_b), b, *ldb},
                                     c,
                                     *ldc}),
                    {Square, own}, run_own);
  }
};

// Sizes are taken and passed on as whole registers, since some libraries have
// 64-bit sizes under the plain names.
template <Type kType, typename Int>
struct Cblas {
  using Scalar = std::conditional_t<IsComplex(kType), const void*, Real<kType>>;
  using Routine = void (*)(int, int, int, int64_t, int64_t, int64_t, Scalar,
                           const void*, int64_t, const void*, int64_t, Scalar,
                           void*, int64_t);

  static constexpr int kRowMajor = 101;
  static constexpr int kColumnMajor = 102;
  static constexpr int kNoTranspose = 111;

  static Op ToOp(int code) {
    return code >= kNoTranspose && code <= kNoTranspose + 2
               ? static_cast<Op>(code - kNoTranspose)
               : Op::kUnknown;
  }
  static int64_t Size(int64_t word) { return static_cast<Int>(word); }
  static const void* AddressOf(const Scalar& scalar) {
    if constexpr (IsComplex(kType)) {
      return scalar;
    } else {
      return &scalar;
    }
  }
  static Scalar ScalarAt(const Real<kType>* value) {
    if constexpr (IsComplex(kType)) {
      return value;
    } else {
      return *value;
    }
  }

  static void Square(void* own, int64_t n, const void* a, const void* b,
                     void* c) {
    reinterpret_cast<Routine>(own)(kRowMajor, kNoTranspose, kNoTranspose, n, n,
                                   n, ScalarAt(kOne<kType>), a, n, b, n,
                                   ScalarAt(kZero<kType>), c, n);
  }

  __attribute__((always_inline)) static void Run(
      void* own, int order, int op_a, int op_b, int64_t m, int64_t n, int64_t k,
      Scalar alpha, const void* a, int64_t lda, const void* b, int64_t ldb,
      Scalar beta, void* c, int64_t ldc) {
    const auto run_own = [=] {
      reinterpret_cast<Routine>(own)(order, op_a, op_b, m, n, k, alpha, a, lda,
                                     b, ldb, beta, c, ldc);
    };
    if (IsSmall<kType>(Size(m), Size(n), Size(k)) ||
        (order != kRowMajor && order != kColumnMajor)) [[likely]]
      return run_own();
    const Gemm gemm{kType,
                    Size(m),
                    Size(n),
                    Size(k),
                    AddressOf(alpha),
                    AddressOf(beta),
                    {ToOp(op_a), a, Size(lda)},
                    {ToOp(op_b), b, Size(ldb)},
                    c,
                    Size(ldc)};
    RunLarge<kType>(order == kRowMajor ? gemm : FromColumnMajor(gemm),
                    {Square, own}, run_own);
  }
};

}  // namespace

// AddressSanitizer ends a program in which another library is loaded first,
// lest that replace malloc. This one does not.
extern "C" const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types.
#define REMUL_FORTRAN_GEMM(name, type, Int)                                   \
  extern "C" void name(const char* op_a, const char* op_b, const Int* m,      \
                       const Int* n, const Int* k, const void* alpha,         \
                       const void* a, const Int* lda, const void* b,          \
                       const Int* ldb, const void* beta, void* c,             \
                       const Int* ldc) {                                      \
    static constinit OwnRoutine own(#name);                                   \
    Fortran<type, Int>::Run(own.For(__builtin_return_address(0)), op_a, op_b, \
                            m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);    \
  }

#define REMUL_CBLAS_GEMM(name, type, Int)                                      \
  extern "C" void name(int order, int op_a, int op_b, int64_t m, int64_t n,    \
                       int64_t k, Cblas<type, Int>::Scalar alpha,              \
                       const void* a, int64_t lda, const void* b, int64_t ldb, \
                       Cblas<type, Int>::Scalar beta, void* c, int64_t ldc) {  \
    static constinit OwnRoutine own(#name);                                    \
    Cblas<type, Int>::Run(own.For(__builtin_return_address(0)), order, op_a,   \
                          op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc); \
  }

// The standard names, then those in the wheels of NumPy 1, SciPy and NumPy 2.
#define REMUL_GEMMS(letter, type)                             \
  REMUL_FORTRAN_GEMM(letter##gemm_, type, int32_t)            \
  REMUL_CBLAS_GEMM(cblas_##letter##gemm, type, int32_t)       \
  REMUL_FORTRAN_GEMM(letter##gemm_64_, type, int64_t)         \
  REMUL_CBLAS_GEMM(cblas_##letter##gemm64_, type, int64_t)    \
  REMUL_FORTRAN_GEMM(scipy_##letter##gemm_, type, int32_t)    \
  REMUL_CBLAS_GEMM(scipy_cblas_##letter##gemm, type, int32_t) \
  REMUL_FORTRAN_GEMM(scipy_##letter##gemm_64_, type, int64_t) \
  REMUL_CBLAS_GEMM(scipy_cblas_##letter##gemm64_, type, int64_t)
// NOLINTEND(bugprone-macro-parentheses)

REMUL_GEMMS(s, Type::kS)
REMUL_GEMMS(d, Type::kD)
REMUL_GEMMS(c, Type::kC)
REMUL_GEMMS(z, Type::kZ)

}  // namespace remul::blas
