#ifndef REMUL_CLIENT_CPP_TRANSPORT_STAGING_POOL_H_
#define REMUL_CLIENT_CPP_TRANSPORT_STAGING_POOL_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/base/deadline.h"
#include "client/cpp/base/threads.h"

namespace remul::internal {

// Memory that arrays are copied through, kept for reuse because it is slow to
// make. Small blocks share a slab. Thread-safe.
class StagingPool {
  struct Slab;
  using Slabs = std::list<Slab>;

 public:
  struct Memory {
    std::shared_ptr<std::byte> data;
    // Its handle, if the server shares it.
    std::string region;
  };
  using Allocate = std::function<absl::StatusOr<Memory>(int64_t, Deadline)>;

  struct Block {
    const std::string& region() const { return slab->memory.region; }
    std::byte* data() const { return slab->memory.data.get() + offset; }

    Slabs::iterator slab;
    // Bytes from the region's start.
    int64_t offset;
    int64_t serial = NextSerial();
    // Its user sets this if the server may yet write there.
    bool unsafe = false;
  };
  struct GiveBack {
    void operator()(Block* block) const { block->slab->pool->Put(*block); }
  };
  // It must not outlive the pool.
  using Loan = std::unique_ptr<Block, GiveBack>;

  // How often Age is due.
  static constexpr std::chrono::seconds kTick{2};

  StagingPool(Allocate allocate, int64_t max_idle_bytes)
      : allocate_(std::move(allocate)), max_idle_bytes_(max_idle_bytes) {}

  // Null if a slab would have to be made.
  Loan TakeIdle(int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<Loan> Take(int64_t bytes, Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Frees the slabs that have been idle for 30 s.
  void Age() { Free(std::chrono::seconds(30) / kTick); }
  // Frees all that are idle.
  void Clear() { Free(0); }

 private:
  struct Slab {
    StagingPool* pool;
    Memory memory;
    int64_t bytes;
    int64_t block_bytes;
    std::vector<Block> blocks;
    std::vector<Block*> free;
    int idle_ticks = 0;
    // It has an unsafe block, so no more are lent.
    bool retired = false;

    bool idle() const { return free.size() == blocks.size(); }
  };

  Loan TakeFrom(Slab& slab) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Put(Block& block) ABSL_LOCKS_EXCLUDED(mutex_);
  // Counts a tick, and frees the slabs that have been idle for over `ticks`.
  void Free(int ticks) ABSL_LOCKS_EXCLUDED(mutex_);
  // Moves an idle slab to `dropped`, to be freed after the lock is released.
  void Drop(Slabs::iterator slab, Slabs& dropped)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Allocate allocate_;
  const int64_t max_idle_bytes_;
  Mutex mutex_;
  // The last used comes first.
  Slabs slabs_ ABSL_GUARDED_BY(mutex_);
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_STAGING_POOL_H_
