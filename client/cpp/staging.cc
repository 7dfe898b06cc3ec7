#include "client/cpp/staging.h"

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

Staging::Block Staging::TakeIdle(int64_t bytes) {
  const int64_t block_bytes = BlockBytes(bytes);
  const Lock lock(mutex_);
  for (auto slab = slabs_.begin(); slab != slabs_.end(); ++slab) {
    if (!slab->free.empty() && !slab->retired && slab->block_bytes >= bytes &&
        slab->block_bytes / 2 <= block_bytes)
      return TakeFrom(slab);
  }
  return {};
}

absl::StatusOr<Staging::Block> Staging::Take(int64_t bytes, Deadline deadline) {
  if (Block block = TakeIdle(bytes); block.owner_ != nullptr) return block;
  const int64_t block_bytes = BlockBytes(bytes);
  if (HasPassed(deadline)) return TimedOut();
  Slab slab{.block_bytes = block_bytes};
  REMUL_ASSIGN_OR_RETURN(
      slab.region,
      Region::Create(*connection_, std::max(block_bytes, kSlabBytes)));
  REMUL_ASSIGN_OR_RETURN(slab.handle, Register(*slab.region, deadline));
  slab.region->CloseFile();
  for (int64_t end = slab.region->size(); end > 0; end -= block_bytes)
    slab.free.push_back(end - block_bytes);
  const Lock lock(mutex_);
  idle_bytes_ += slab.region->size();
  slabs_.push_front(std::move(slab));
  return TakeFrom(slabs_.begin());
}

absl::StatusOr<std::string> Staging::Register(Region& region,
                                              Deadline deadline) {
  absl::StatusOr<std::string> handle = region.Handle(connection_, deadline);
  if (!absl::IsResourceExhausted(handle.status())) return handle;
  Clear();
  return region.Handle(connection_, deadline);
}

void Staging::Clear() {
  Slabs dropped;
  const Lock lock(mutex_);
  Trim(0, dropped);
}

Staging::Block Staging::TakeFrom(Slabs::iterator slab) {
  if (slab->in_use++ == 0) idle_bytes_ -= slab->region->size();
  Block block;
  block.owner_ = this;
  block.slab_ = slab;
  block.offset_ = slab->free.back();
  slab->free.pop_back();
  return block;
}

void Staging::Put(Slabs::iterator slab, int64_t offset, bool reusable) {
  Slabs dropped;  // Unmapped after the lock is released.
  const Lock lock(mutex_);
  slab->retired |= !reusable;
  slab->free.push_back(offset);
  slabs_.splice(slabs_.begin(), slabs_, slab);
  if (--slab->in_use > 0) return;
  if (slab->retired) return dropped.splice(dropped.end(), slabs_, slab);
  idle_bytes_ += slab->region->size();
  Trim(max_idle_bytes_, dropped);
}

void Staging::Trim(int64_t keep_bytes, Slabs& dropped) {
  for (auto after = slabs_.end(); idle_bytes_ > keep_bytes;) {
    const auto slab = std::prev(after);
    if (slab->in_use > 0) {
      after = slab;
    } else {
      idle_bytes_ -= slab->region->size();
      dropped.splice(dropped.end(), slabs_, slab);
    }
  }
}

}  // namespace remul::internal
