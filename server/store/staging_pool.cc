#include "server/store/staging_pool.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "common/layout.h"
#include "common/status_macros.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

constexpr int64_t kSlabBytes = 32 * kMiB;
constexpr int64_t kGrain = 256;
// More slabs than this go back when they fall empty.
constexpr size_t kSlabsKept = 4;

}  // namespace

absl::StatusOr<std::shared_ptr<std::byte>> StagingPool::Take(int64_t bytes) {
  bytes = RoundUp(std::max<int64_t>(bytes, 1), kGrain);
  {
    absl::MutexLock lock(&mutex_);
    for (auto slab = slabs_.begin(); slab != slabs_.end(); ++slab) {
      if (auto piece = Cut(slab, bytes)) return piece;
    }
  }
  const int64_t size = RoundUp(bytes, kSlabBytes);
  REMUL_ASSIGN_OR_RETURN(HostMemory memory, pinner_.Allocate(size));
  absl::MutexLock lock(&mutex_);
  return Cut(slabs_.insert(slabs_.end(), {std::move(memory), {{0, size}}}),
             bytes);
}

std::shared_ptr<std::byte> StagingPool::Cut(SlabRef slab, int64_t bytes) {
  const auto gap =
      std::find_if(slab->gaps.begin(), slab->gaps.end(),
                   [&](const auto& entry) { return entry.second >= bytes; });
  if (gap == slab->gaps.end()) return nullptr;
  gap->second -= bytes;
  const int64_t offset = gap->first + gap->second;
  if (gap->second == 0) slab->gaps.erase(gap);
  return {
      slab->memory.data.get() + offset,
      [this, slab, offset, bytes](std::byte*) { Return(slab, offset, bytes); }};
}

void StagingPool::Return(SlabRef slab, int64_t offset, int64_t bytes) {
  absl::MutexLock lock(&mutex_);
  auto& gaps = slab->gaps;
  auto next = gaps.lower_bound(offset);
  if (next != gaps.end() && next->first == offset + bytes) {
    bytes += next->second;
    next = gaps.erase(next);
  }
  if (next != gaps.begin() &&
      std::prev(next)->first + std::prev(next)->second == offset) {
    bytes = std::prev(next)->second += bytes;
  } else {
    gaps.emplace_hint(next, offset, bytes);
  }
  if (bytes == slab->memory.size && slabs_.size() > kSlabsKept &&
      slab != slabs_.begin())
    slabs_.erase(slab);
}

void StagingPool::Trim() {
  absl::MutexLock lock(&mutex_);
  slabs_.remove_if([first = &slabs_.front()](const Slab& slab) {
    return &slab != first && slab.gaps.size() == 1 &&
           slab.gaps.begin()->second == slab.memory.size;
  });
}

}  // namespace remul::server
