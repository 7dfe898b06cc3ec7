#ifndef REMUL_SERVER_STORE_STORED_TENSOR_H_
#define REMUL_SERVER_STORE_STORED_TENSOR_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/btree_map.h"
#include "absl/synchronization/mutex.h"
#include "common/layout.h"
#include "server/store/device_heap.h"
#include "server/store/padded_layout.h"

namespace remul::server {

// A tensor in device memory, with a copy on each device that has needed it.
// Its maker fills it before anyone else can see it, and from then on its values
// never change. Thread-safe.
class StoredTensor {
 public:
  // Has no memory yet. `layout` is packed.
  StoredTensor(Layout layout, int64_t alignment, bool zero_tail = true)
      : layout_(std::move(layout)), padded_(layout_, alignment, zero_tail) {}

  // Gives it memory on `heap`, which holds anything.
  absl::Status Allocate(Tenant tenant, DeviceHeap& heap);

  // A tensor of `layout` that is to hold this one's rows and then more, with
  // memory on `heap`. Where `shares` is set it lies in this one's buffer, and
  // has those rows already; else its buffer has room to grow in the same way.
  absl::StatusOr<std::shared_ptr<StoredTensor>> Extended(Layout layout,
                                                         Tenant tenant,
                                                         DeviceHeap& heap,
                                                         bool& shares) const;

  const Layout& layout() const { return layout_; }
  const PaddedLayout& padded() const { return padded_; }

  // Null if `device` has no copy.
  std::shared_ptr<DeviceBuffer> BufferOn(int device) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  // The devices that have one, in order.
  std::vector<int> Devices() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Does nothing if `device` has a copy already.
  void AddBuffer(int device, std::shared_ptr<DeviceBuffer> buffer)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const Layout layout_;
  const PaddedLayout padded_;
  mutable absl::Mutex mutex_;
  absl::btree_map<int, std::shared_ptr<DeviceBuffer>> buffers_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_STORED_TENSOR_H_
