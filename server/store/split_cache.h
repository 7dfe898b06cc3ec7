#ifndef REMUL_SERVER_STORE_SPLIT_CACHE_H_
#define REMUL_SERVER_STORE_SPLIT_CACHE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/core/matrix_batch.h"
#include "server/store/device_heap.h"

namespace remul::server {

// Some lines of a stored f32 tensor, split into halves for emulated products.
// The memory counts as a replica, so it gives way to any allocation.
struct KeptSplit {
  struct Key {
    bool operator==(const Key&) const = default;

    int device;
    // The lines, in elements from the tensor's start.
    int64_t offset;
    std::array<int64_t, 3> size;
    std::array<int64_t, 3> stride;
    // The two operands have their halves in opposite orders.
    bool of_b;
  };

  Key key;
  std::shared_ptr<Replica> memory;
  // For the device's thread alone: how many lines have been queued to be split,
  // and where that work ends.
  int64_t lines = 0;
  Stream stream = Stream::kCompute;
  Mark mark = 0;
};

// A stored tensor as one job finds it, for keeping its halves.
struct SplitSource {
  // The place for the halves of `lines`, which take `bytes`. Null if the tensor
  // is gone or there is no memory to spare.
  std::shared_ptr<KeptSplit> Find(const MatrixBatch& lines, bool of_b,
                                  int64_t bytes) const;

  std::weak_ptr<StoredTensor> tensor;
  // Its start, on the heap's device.
  const std::byte* data;
  DeviceHeap* heap;
  Tenant tenant;
};

// The splits that one tensor keeps: the latest, up to about three times its
// size on each device. Thread-safe.
class SplitCache {
 public:
  std::shared_ptr<KeptSplit> Find(const KeptSplit::Key& key)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // `tensor` is the cache's owner, and `buffer` is from AllocateReplica.
  std::shared_ptr<KeptSplit> Add(const KeptSplit::Key& key,
                                 const std::shared_ptr<StoredTensor>& tensor,
                                 DeviceHeap& heap, Tenant tenant,
                                 std::shared_ptr<DeviceBuffer> buffer)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void Drop(const Replica& memory) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  absl::Mutex mutex_;
  // The oldest first.
  std::vector<std::shared_ptr<KeptSplit>> splits_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_SPLIT_CACHE_H_
