#include "remul/dtype.h"

#include "absl/strings/match.h"

namespace remul {

const char* DTypeName(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return "f32";
    case DType::kF64:
      return "f64";
    case DType::kF16:
      return "f16";
    case DType::kBF16:
      return "bf16";
    case DType::kC64:
      return "c64";
    case DType::kC128:
      return "c128";
    case DType::kI8:
      return "i8";
    case DType::kI32:
      return "i32";
    case DType::kI64:
      return "i64";
    case DType::kF8E4M3:
      return "e4m3";
    case DType::kF8E5M2:
      return "e5m2";
  }
  return "unknown";
}

std::optional<DType> ParseDType(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (absl::EqualsIgnoreCase({name.data(), name.size()}, DTypeName(dtype)))
      return dtype;
  }
  return std::nullopt;
}

}  // namespace remul
