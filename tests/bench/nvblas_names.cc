// NVBLAS takes only the Fortran names of the BLAS, and NumPy 2's wheels call
// CBLAS under names of their own. Preloaded beside it, this joins the two.

#include <cstdint>

namespace {

// As in cblas.h.
constexpr int kRowMajor = 101;
constexpr int kNoTrans = 111;
constexpr int kUpper = 121;

template <typename T>
using Gemm = void(const char*, const char*, const int*, const int*, const int*,
                  const T*, const T*, const int*, const T*, const int*,
                  const T*, T*, const int*);
template <typename T>
using Syrk = void(const char*, const char*, const int*, const int*, const T*,
                  const T*, const int*, const T*, T*, const int*);

// A size as Fortran takes it, for the length of one call.
struct Size {
  const int* get() const { return &value; }
  int value;
};
Size Narrow(int64_t size) { return {static_cast<int>(size)}; }

template <typename T>
void CallGemm(Gemm<T>* gemm, int order, int op_a, int op_b, int64_t m,
              int64_t n, int64_t k, T alpha, const T* a, int64_t lda,
              const T* b, int64_t ldb, T beta, T* c, int64_t ldc) {
  const char* first = op_a == kNoTrans ? "N" : "T";
  const char* second = op_b == kNoTrans ? "N" : "T";
  if (order == kRowMajor) {
    gemm(second, first, Narrow(n).get(), Narrow(m).get(), Narrow(k).get(),
         &alpha, b, Narrow(ldb).get(), a, Narrow(lda).get(), &beta, c,
         Narrow(ldc).get());
  } else {
    gemm(first, second, Narrow(m).get(), Narrow(n).get(), Narrow(k).get(),
         &alpha, a, Narrow(lda).get(), b, Narrow(ldb).get(), &beta, c,
         Narrow(ldc).get());
  }
}

template <typename T>
void CallSyrk(Syrk<T>* syrk, int order, int triangle, int op, int64_t n,
              int64_t k, T alpha, const T* a, int64_t lda, T beta, T* c,
              int64_t ldc) {
  const bool flip = order == kRowMajor;
  syrk((triangle == kUpper) != flip ? "U" : "L",
       (op == kNoTrans) != flip ? "N" : "T", Narrow(n).get(), Narrow(k).get(),
       &alpha, a, Narrow(lda).get(), &beta, c, Narrow(ldc).get());
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define REMUL_FORWARD(letter, T)                                               \
  extern "C" Gemm<T> letter##gemm_;                                            \
  extern "C" Syrk<T> letter##syrk_;                                            \
  extern "C" void scipy_cblas_##letter##gemm64_(                               \
      int order, int op_a, int op_b, int64_t m, int64_t n, int64_t k, T alpha, \
      const T* a, int64_t lda, const T* b, int64_t ldb, T beta, T* c,          \
      int64_t ldc) {                                                           \
    CallGemm(letter##gemm_, order, op_a, op_b, m, n, k, alpha, a, lda, b, ldb, \
             beta, c, ldc);                                                    \
  }                                                                            \
  extern "C" void scipy_cblas_##letter##syrk64_(                               \
      int order, int triangle, int op, int64_t n, int64_t k, T alpha,          \
      const T* a, int64_t lda, T beta, T* c, int64_t ldc) {                    \
    CallSyrk(letter##syrk_, order, triangle, op, n, k, alpha, a, lda, beta, c, \
             ldc);                                                             \
  }
// NOLINTEND(bugprone-macro-parentheses)

REMUL_FORWARD(s, float)
REMUL_FORWARD(d, double)
