// There is a function for each n and k, which keeps b in registers.

#include "server/backend/cpu/tiny_gemm.h"

#include <complex>
#include <utility>

#include "server/backend/numbers.h"

namespace remul::server {
namespace {

constexpr int kMostSide = 4;
constexpr int64_t kMostRows = 8;

template <typename T>
T Element(const std::byte* data, const GemmShape::Matrix& layout,
          int64_t matrix, int64_t row, int64_t col) {
  T value = reinterpret_cast<const T*>(
      data)[matrix * layout.batch_stride +
            row * (layout.column_major ? 1 : layout.leading) +
            col * (layout.column_major ? layout.leading : 1)];
  if constexpr (kIsComplex<T>) {
    if (layout.conjugate) value.imag = -value.imag;
  }
  return value;
}

// A real factor keeps an infinite part of `x` from the other part.
template <typename T>
T Scaled(Scalar factor, T x) {
  if constexpr (kIsComplex<T>) {
    const std::complex<decltype(x.real)> own(factor);
    if (own.imag() == 0) return {own.real() * x.real, own.real() * x.imag};
    return T{own.real(), own.imag()} * x;
  } else {
    return static_cast<T>(factor.real()) * x;
  }
}

// The arguments are copies, so that writing d cannot change them.
template <typename T, int kN, int kK>
void Multiply(const GemmShape shape, const GemmArgs args) {
  const bool plain = args.alpha == 1.0 && args.beta == 0.0;
  for (int64_t matrix = 0; matrix < shape.batch; ++matrix) {
    T b[kK][kN];
#pragma GCC unroll 16
    for (int i = 0; i < kK * kN; ++i)
      b[i / kN][i % kN] = Element<T>(args.b, shape.b, matrix, i / kN, i % kN);
    for (int64_t row = 0; row < shape.m; ++row) {
      T sums[kN] = {};
#pragma GCC unroll 4
      for (int l = 0; l < kK; ++l) {
        const T x = Element<T>(args.a, shape.a, matrix, row, l);
#pragma GCC unroll 4
        for (int j = 0; j < kN; ++j) sums[j] = sums[j] + x * b[l][j];
      }
      T* d = reinterpret_cast<T*>(args.d) + matrix * shape.d.batch_stride +
             row * shape.d.leading;
#pragma GCC unroll 4
      for (int j = 0; j < kN; ++j) {
        d[j] = plain ? sums[j]
               : args.beta == 0.0
                   ? Scaled(args.alpha, sums[j])
                   : Scaled(args.alpha, sums[j]) + Scaled(args.beta, d[j]);
      }
    }
  }
}

template <typename T>
void MultiplyAs(const GemmShape& shape, const GemmArgs& args) {
  constexpr auto kFunctions = []<int... kI>(std::integer_sequence<int, kI...>) {
    return std::array{Multiply<T, kI / kMostSide + 1, kI % kMostSide + 1>...};
  }(std::make_integer_sequence<int, kMostSide * kMostSide>());
  kFunctions[(shape.n - 1) * kMostSide + shape.k - 1](shape, args);
}

}  // namespace

bool SuitsHostTinyGemm(const GemmShape& shape) {
  return SizeOf(shape.types.a) >= 4 && shape.m <= kMostRows &&
         shape.n <= kMostSide && shape.k <= kMostSide;
}

void HostTinyGemm(const GemmShape& shape, const GemmArgs& args) {
  switch (shape.types.a) {
    case DType::kF64:
      return MultiplyAs<double>(shape, args);
    case DType::kC64:
      return MultiplyAs<Complex<float>>(shape, args);
    case DType::kC128:
      return MultiplyAs<Complex<double>>(shape, args);
    default:
      return MultiplyAs<float>(shape, args);
  }
}

}  // namespace remul::server
