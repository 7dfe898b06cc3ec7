#ifndef REMUL_SERVER_BACKEND_CUDA_MEMORY_POOL_H_
#define REMUL_SERVER_BACKEND_CUDA_MEMORY_POOL_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/backend/cuda/handles.h"
#include "server/backend/cuda/marked_stream.h"

namespace remul::server {

// One GPU's memory. That GPU must be the calling thread's. Thread-safe.
class MemoryPool {
 public:
  ~MemoryPool();

  // Unless it is `pooled`, blocks come from the driver one by one, and freeing
  // one may wait for all the GPU's work.
  absl::Status Open(int ordinal, int priority, bool pooled);

  absl::StatusOr<std::byte*> Take(int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  // No work may still use the block.
  void Give(std::byte* data, int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);

  // As Device::LimitCache.
  void SetLimit(int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns all that is not in use to the driver.
  void FreeCached() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Spare {
    std::byte* data;
    int64_t bytes;
  };

  // Hands the oldest spares to the pool, until they come to `bytes` at most.
  void KeepSpares(int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::byte*> TakeFromPool(int64_t bytes);
  void TrimPool(int64_t bytes);

  // It only orders the pool, so waiting for it takes no time.
  MarkedStream stream_;
  // Null unless it is pooled.
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  absl::Mutex mutex_;
  // The last blocks given, oldest first. A loop asks for the same sizes again,
  // and captured graphs serve only the addresses that they were made with.
  std::vector<Spare> spares_ ABSL_GUARDED_BY(mutex_);
  int64_t spare_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t taken_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t limit_ ABSL_GUARDED_BY(mutex_) = std::numeric_limits<int64_t>::max();
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_CUDA_MEMORY_POOL_H_
