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
