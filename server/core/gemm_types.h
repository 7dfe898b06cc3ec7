#ifndef REMUL_SERVER_CORE_GEMM_TYPES_H_
#define REMUL_SERVER_CORE_GEMM_TYPES_H_

#include <complex>
#include <cstdint>

#include "remul/dtype.h"

namespace remul::server {

struct GemmTypes {
  bool operator==(const GemmTypes&) const = default;

  DType a;
  DType b;
  DType d;
};

// Whether a combination is one of those that every device offers.
constexpr bool IsOffered(GemmTypes types) {
  const auto [a, b, d] = types;
  const bool to_float =
      d == DType::kF32 || d == DType::kF16 || d == DType::kBF16;
  if (IsFp8(a)) return IsFp8(b) && to_float;
  if (a != b || a == DType::kI32 || a == DType::kI64) return false;
  if (a == DType::kI8) return d == a || d == DType::kI32 || to_float;
  return d == a || (SizeOf(a) == 2 && d == DType::kF32);
}

// The type in which products of `input` are summed.
constexpr DType AccumulatorOf(DType input) {
  return input == DType::kI8 ? DType::kI32
         : SizeOf(input) < 4 ? DType::kF32
                             : input;
}

// alpha or beta. Its imaginary part is 0 for real tensors.
using Scalar = std::complex<double>;

enum class Activation : uint8_t { kNone, kRelu, kGelu, kSilu };

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_GEMM_TYPES_H_
