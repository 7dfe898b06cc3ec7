#ifndef REMUL_DTYPE_H_
#define REMUL_DTYPE_H_

#include <cstdint>
#include <optional>
#include <string_view>

namespace remul {

// The type of a tensor's elements. Values are those of remul.v1.DataType.
enum class DType : uint8_t { kF32 = 1, kF64 = 2, kF16 = 3, kBF16 = 4 };

inline constexpr DType kAllDTypes[] = {DType::kF32, DType::kF64, DType::kF16,
                                       DType::kBF16};

// Bytes in one element.
constexpr int64_t SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kF16:
    case DType::kBF16:
      return 2;
    case DType::kF32:
      return 4;
    case DType::kF64:
      return 8;
  }
  return 0;
}

// "f32", "f64", "f16" or "bf16".
const char* DTypeName(DType dtype);

// The reverse of DTypeName, in any letter case.
std::optional<DType> ParseDType(std::string_view name);

}  // namespace remul

#endif  // REMUL_DTYPE_H_
