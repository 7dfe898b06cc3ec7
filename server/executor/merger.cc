#include "server/executor/merger.h"

#include <cstdint>

#include "server/executor/cost.h"

namespace remul::server {
namespace {

// More rows than this keep a device busy by themselves.
constexpr int64_t kMostRows = 256;
// The share of a step's copying that a merged express run may take.
constexpr double kExpressShare = 1.0 / 16;

bool IsPackedOnHost(const Block& block) {
  return block.space == Space::kHost &&
         (block.size[kCols] == 1 || block.stride[kCols] == 1) &&
         (block.size[kRows] == 1 || block.stride[kRows] == block.size[kCols]);
}

bool CanMerge(const Job& job) {
  if (job.work->products.size() != 1) return false;
  const Product& product = job.work->products[0];
  return product.multiplies() && product.beta == 0 && product.loops.empty() &&
         product.d.size[kBatch] == 1 && product.d.size[kRows] <= kMostRows &&
         IsPackedOnHost(product.a) && IsPackedOnHost(product.d);
}

bool SharesB(const Product& product) {
  return product.b.space == Space::kDevice;
}

bool Matches(const Product& first, const Product& other) {
  if (first.alpha != other.alpha || first.a.dtype != other.a.dtype ||
      first.d.dtype != other.d.dtype)
    return false;
  if (SharesB(first)) return first.b == other.b;
  Block moved = other.b;
  moved.data = first.b.data;
  return first.b == moved && first.d.size == other.d.size;
}

}  // namespace

Merger::Merger(const Job& first, Track track, const DeviceTraits& traits)
    : first_(first) {
  if (!CanMerge(first)) return;
  const Product& product = first.work->products[0];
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

MergedProduct::MergedProduct(std::span<const std::unique_ptr<Job>> jobs)
    : product_(jobs.front()->work->products[0]) {
  const int axis = SharesB(product_) ? kRows : kBatch;
  const auto stack = [&](Block Product::*operand, Stack& parts) {
    Block& block = product_.*operand;
    parts.axis = axis;
    parts.parts.reserve(jobs.size());
    block.stack = &parts;
    block.size[axis] = 0;
    // A stride of 0 would mean a broadcast.
    block.stride[axis] = block.size[kCols];
    for (const auto& job : jobs) {
      const Block& part = job->work->products[0].*operand;
      parts.parts.push_back({reinterpret_cast<intptr_t>(part.data) -
                                 reinterpret_cast<intptr_t>(block.data),
                             part.size[axis]});
      block.size[axis] += part.size[axis];
    }
  };
  stack(&Product::a, a_);
  stack(&Product::d, d_);
  if (axis == kBatch) stack(&Product::b, b_);
}

}  // namespace remul::server
