#ifndef REMUL_SERVER_STORE_STAGING_POOL_H_
#define REMUL_SERVER_STORE_STAGING_POOL_H_

#include <cstdint>
#include <list>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/store/pinner.h"

namespace remul::server {

// Pinned memory for tensors that travel in messages, cut from slabs that are
// pinned once. Must outlive what it hands out. Thread-safe.
class StagingPool {
 public:
  explicit StagingPool(Pinner& pinner) : pinner_(pinner) {}

  // The memory holds anything. Blocks only when it needs another slab.
  absl::StatusOr<std::shared_ptr<std::byte>> Take(int64_t bytes)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Gives back the slabs that are empty, but for the first.
  void Trim() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Slab {
    HostMemory memory;
    // Sizes by offset. No two touch.
    absl::btree_map<int64_t, int64_t> gaps;
  };
  using SlabRef = std::list<Slab>::iterator;

  // Null if the slab has no room.
  std::shared_ptr<std::byte> Cut(SlabRef slab, int64_t bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Return(SlabRef slab, int64_t offset, int64_t bytes)
      ABSL_LOCKS_EXCLUDED(mutex_);

  Pinner& pinner_;
  absl::Mutex mutex_;
  std::list<Slab> slabs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_STAGING_POOL_H_
