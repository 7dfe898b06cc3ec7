#include "server/executor/merger.h"

#include <cstdint>

#include "server/executor/cost.h"
#include "server/job/join.h"

namespace remul::server {
namespace {

// More rows than this keep a device busy by themselves.
constexpr int64_t kMostRows = 256;
// The share of a step's copying that a merged express run may take.
constexpr double kExpressShare = 1.0 / 16;

bool IsPackedOnHost(const MatrixBatch& matrices) {
  return matrices.space == Space::kHost &&
         (matrices.size[kCols] == 1 || matrices.stride[kCols] == 1) &&
         (matrices.size[kRows] == 1 ||
          matrices.stride[kRows] == matrices.size[kCols]);
}

bool CanMerge(const Job& job) {
  if (job.work->products.size() != 1) return false;
  const Product& product = job.work->products[0];
  return product.may_be_joined() && product.beta == 0.0 &&
         product.d.size[kRows] <= kMostRows && IsPackedOnHost(product.a) &&
         (product.selects() ? IsPackedOnHost(product.values) &&
                                  IsPackedOnHost(product.indices)
                            : IsPackedOnHost(product.d));
}

bool SharesB(const Product& product) {
  return product.b.space == Space::kDevice;
}

bool Matches(const Product& first, const Product& other) {
  return SharesB(first) ? ShareColumns(first, other) : AreAlike(first, other);
}

}  // namespace

Merger::Merger(const Job& first, Track track, const DeviceTraits& traits)
    : first_(first) {
  if (!CanMerge(first)) return;
  const Product& product = first.work->products[0];
  if (!traits.Takes(product.a.dtype, product.b.dtype)) return;
  // A batch saves launches, which only small jobs on a GPU notice.
  open_ = SharesB(product) || (track == Track::kExpress && !traits.is_host);
  bytes_left_ = (track == Track::kExpress ? kExpressShare : 1) *
                    traits.step_seconds * traits.link_bytes_per_second -
                LinkBytes(product);
}

bool Merger::TryAdd(const Job& job) {
  if (!open_ || job.caller.tenant != first_.caller.tenant || !CanMerge(job) ||
      !Matches(first_.work->products[0], job.work->products[0]))
    return false;
  bytes_left_ -= LinkBytes(job.work->products[0]);
  if (bytes_left_ < 0) return open_ = false;
  open_ = ++jobs_ < StridedCopy::kMaxParts;
  return true;
}

Product Merged(std::span<const std::unique_ptr<Job>> jobs) {
  absl::InlinedVector<const Product*, StridedCopy::kMaxParts> parts;
  for (const auto& job : jobs) parts.push_back(job->work->products.data());
  return Join(parts, SharesB(*parts.front()) ? kRows : kBatch);
}

}  // namespace remul::server
