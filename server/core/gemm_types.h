#ifndef REMUL_SERVER_CORE_GEMM_TYPES_H_
#define REMUL_SERVER_CORE_GEMM_TYPES_H_

#include "remul/dtype.h"

namespace remul::server {

struct GemmTypes {
  bool operator==(const GemmTypes&) const = default;

  DType a;
  DType b;
  DType d;
};

// The combinations that every device offers.
inline constexpr GemmTypes kGemmTypes[] = {
    {DType::kF32, DType::kF32, DType::kF32},
    {DType::kF64, DType::kF64, DType::kF64},
    {DType::kF16, DType::kF16, DType::kF16},
    {DType::kF16, DType::kF16, DType::kF32},
    {DType::kBF16, DType::kBF16, DType::kBF16},
    {DType::kBF16, DType::kBF16, DType::kF32},
};

// The type in which products of `input` are summed.
constexpr DType AccumulatorOf(DType input) {
  return input == DType::kF64 ? DType::kF64 : DType::kF32;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_GEMM_TYPES_H_
