#include "server/executor/ops/matmul/merge.h"

namespace remul::server {
namespace {

// More rows than this keep a device busy by themselves.
constexpr int64_t kMostRows = 256;

bool IsPackedOnHost(const MatrixBatch& matrices) {
  return matrices.space == Space::kHost &&
         (matrices.size[kCols] == 1 || matrices.stride[kCols] == 1) &&
         (matrices.size[kRows] == 1 ||
          matrices.stride[kRows] == matrices.size[kCols]);
}

bool IsAFewPackedRows(const Joinable& product) {
  if (product.inputs->c || product.inputs->a.size[kRows] > kMostRows)
    return false;
  for (const Role role : {kA, kD, kValues, kIndices}) {
    if (product.operands[role] != nullptr &&
        !IsPackedOnHost(*product.operands[role]))
      return false;
  }
  return true;
}

}  // namespace

bool CanMergeProducts(const std::optional<Joinable>& first,
                      const std::optional<Joinable>& other, Track track,
                      const DeviceTraits& traits) {
  if (!first || !other || !IsAFewPackedRows(*first) ||
      !IsAFewPackedRows(*other) ||
      !traits.Takes(first->inputs->a.dtype, first->inputs->b.dtype))
    return false;
  if (MergeAxis(*first->inputs) == kRows) return ShareColumns(*first, *other);
  // A batch saves launches, which only small jobs on a GPU notice.
  return track == Track::kExpress && !traits.is_host &&
         AreAlike(*first, *other);
}

int MergeAxis(const MatmulInputs& first) {
  return first.b.space == Space::kDevice ? kRows : kBatch;
}

}  // namespace remul::server
