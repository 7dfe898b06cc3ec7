#include "remul/array.h"

#include "absl/strings/str_format.h"
#include "common/mapping.h"
#include "common/status_macros.h"

namespace remul {
namespace {

const MutableView& NoElements() {
  static const auto* const view = new MutableView(nullptr, DType::kF32, {0});
  return *view;
}

}  // namespace

Array::Array() : view_(NoElements()) {}

absl::StatusOr<Array> Array::Create(DType dtype, Dims shape) {
  // From here up, huge pages save more than a mapping costs.
  constexpr int64_t kMapFromBytes = 4 << 20;
  Geometry geometry(dtype, std::move(shape));
  REMUL_RETURN_IF_ERROR(geometry.status());
  const int64_t bytes = geometry.bytes();
  if (bytes < kMapFromBytes) {
    return Array(std::make_shared_for_overwrite<std::max_align_t[]>(
                     bytes / sizeof(std::max_align_t) + 1),
                 std::move(geometry));
  }
  // Beyond it a mapping may succeed, and filling it then kills the process.
  static const int64_t memory = HostMemoryBytes();
  if (bytes > memory) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the array has %d bytes, but this machine's memory has %d; check the "
        "shapes, or give a memory-mapped array as out",
        bytes, memory));
  }
  REMUL_ASSIGN_OR_RETURN(Mapping pages, Mapping::Anonymous(bytes));
  const auto owner = std::make_shared<Mapping>(std::move(pages));
  return Array({owner, owner->data()}, std::move(geometry));
}

}  // namespace remul
