#ifndef REMUL_DTYPE_H_
#define REMUL_DTYPE_H_

#include <cstdint>
#include <optional>
#include <string_view>

namespace remul {

// The type of a tensor's elements. Values are those of remul.v1.DataType.
enum class DType : uint8_t {
  kF32 = 1,
  kF64 = 2,
  kF16 = 3,
  kBF16 = 4,
  kC64 = 5,
  kC128 = 6,
  kI8 = 7,
  kI32 = 8,
  kI64 = 9,
  kF8E4M3 = 10,
  kF8E5M2 = 11,
};

inline constexpr DType kAllDTypes[] = {
    DType::kF32, DType::kF64,    DType::kF16,   DType::kBF16,
    DType::kC64, DType::kC128,   DType::kI8,    DType::kI32,
    DType::kI64, DType::kF8E4M3, DType::kF8E5M2};

// Bytes in one element.
constexpr int64_t SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kI8:
    case DType::kF8E4M3:
    case DType::kF8E5M2:
      return 1;
    case DType::kF16:
    case DType::kBF16:
      return 2;
    case DType::kF32:
    case DType::kI32:
      return 4;
    case DType::kF64:
    case DType::kC64:
    case DType::kI64:
      return 8;
    case DType::kC128:
      return 16;
  }
  return 0;
}

constexpr bool IsComplex(DType dtype) {
  return dtype == DType::kC64 || dtype == DType::kC128;
}
constexpr bool IsFp8(DType dtype) {
  return dtype == DType::kF8E4M3 || dtype == DType::kF8E5M2;
}

// The type of a product of `a` unless another is asked for.
constexpr DType DefaultOutputOf(DType a) {
  return a == DType::kI8 ? DType::kI32 : IsFp8(a) ? DType::kF32 : a;
}

// "f32", "f64", "f16", "bf16", "c64", "c128", "i8", "i32", "i64", "e4m3" or
// "e5m2".
const char* DTypeName(DType dtype);

// The reverse of DTypeName, in any letter case.
std::optional<DType> ParseDType(std::string_view name);

}  // namespace remul

#endif  // REMUL_DTYPE_H_
