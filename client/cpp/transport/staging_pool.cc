#include "client/cpp/transport/staging_pool.h"

#include <algorithm>
#include <bit>

#include "common/layout.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

constexpr int64_t kSlabBytes = 2 << 20;

// Sizes are rounded so that similar calls find each other's blocks: to a power
// of two where blocks share a slab, and by at most an eighth above that.
int64_t BlockBytes(int64_t bytes) {
  const auto power = static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::max<int64_t>(bytes, 4096)));
  return power <= kSlabBytes ? power : RoundUp(bytes, power / 16);
}

}  // namespace

StagingPool::Loan StagingPool::TakeIdle(int64_t bytes) {
  const int64_t block_bytes = BlockBytes(bytes);
  const Lock lock(mutex_);
  for (Slab& slab : slabs_) {
    if (!slab.free.empty() && !slab.retired && slab.block_bytes >= bytes &&
        slab.block_bytes / 2 <= block_bytes)
      return TakeFrom(slab);
  }
  return nullptr;
}

absl::StatusOr<StagingPool::Loan> StagingPool::Take(int64_t bytes,
                                                    Deadline deadline) {
  if (Loan block = TakeIdle(bytes)) return block;
  if (HasPassed(deadline)) return TimedOut();
  const int64_t block_bytes = BlockBytes(bytes);
  const int64_t slab_bytes = std::max(block_bytes, kSlabBytes);
  REMUL_ASSIGN_OR_RETURN(Memory memory, allocate_(slab_bytes, deadline));
  const Lock lock(mutex_);
  Slab& slab = slabs_.emplace_front(
      Slab{this, std::move(memory), slab_bytes, block_bytes});
  for (int64_t end = slab_bytes; end > 0; end -= block_bytes)
    slab.blocks.push_back({slabs_.begin(), end - block_bytes});
  for (Block& block : slab.blocks) slab.free.push_back(&block);
  idle_bytes_ += slab_bytes;
  return TakeFrom(slab);
}

StagingPool::Loan StagingPool::TakeFrom(Slab& slab) {
  if (slab.idle()) idle_bytes_ -= slab.bytes;
  slab.idle_ticks = 0;
  Loan block(slab.free.back());
  slab.free.pop_back();
  return block;
}

void StagingPool::Put(Block& block) {
  Slabs dropped;
  const Lock lock(mutex_);
  const Slabs::iterator slab = block.slab;
  slab->retired |= block.unsafe;
  slab->free.push_back(&block);
  slabs_.splice(slabs_.begin(), slabs_, slab);
  if (!slab->idle()) return;
  idle_bytes_ += slab->bytes;
  if (slab->retired) Drop(slab, dropped);
  for (auto after = slabs_.end(); idle_bytes_ > max_idle_bytes_;) {
    if ((--after)->idle()) Drop(after++, dropped);
  }
}

void StagingPool::Free(int ticks) {
  Slabs dropped;
  const Lock lock(mutex_);
  for (auto next = slabs_.begin(); next != slabs_.end();) {
    const auto slab = next++;
    if (slab->idle() && ++slab->idle_ticks > ticks) Drop(slab, dropped);
  }
}

void StagingPool::Drop(Slabs::iterator slab, Slabs& dropped) {
  idle_bytes_ -= slab->bytes;
  dropped.splice(dropped.end(), slabs_, slab);
}

}  // namespace remul::internal
