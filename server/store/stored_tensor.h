#ifndef REMUL_SERVER_STORE_STORED_TENSOR_H_
#define REMUL_SERVER_STORE_STORED_TENSOR_H_

#include <atomic>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/btree_map.h"
#include "absl/synchronization/mutex.h"
#include "common/layout.h"
#include "server/store/device_heap.h"
#include "server/store/padded_layout.h"
#include "server/store/split_cache.h"

namespace remul::server {

// A tensor in the memory of its home device, where it stays at one address for
// life, with replicas on others that come and go. Its maker allocates and fills
// it before anyone else can see it, and from then on its values never change.
// Thread-safe from then on.
class StoredTensor : public std::enable_shared_from_this<StoredTensor> {
 public:
  // A tensor that is to hold another's rows, and then more.
  struct Extension {
    std::shared_ptr<StoredTensor> tensor;
    // How many rows of padded() it has already, since it shares their memory.
    int64_t shared_rows = 0;
  };

  // Has no memory yet. `layout` is packed.
  StoredTensor(Layout layout, int64_t alignment, bool zero_tail = true)
      : layout_(std::move(layout)), padded_(layout_, alignment, zero_tail) {}

  // Before Allocate: it may get a name, and so be appended to.
  void AllowGrowth() { may_grow_ = true; }
  // Gives it its home, and memory there which holds anything.
  absl::Status Allocate(Tenant tenant, DeviceHeap& heap,
                        ReplicasInUse in_use = {});

  // `heap` is its home's. Only one extension of a tensor may exist at a time,
  // and dropping it leaves the tensor as it was.
  absl::StatusOr<Extension> Extend(Layout layout, Tenant tenant,
                                   DeviceHeap& heap) const;

  const Layout& layout() const { return layout_; }
  const PaddedLayout& padded() const { return padded_; }
  bool allocated() const { return buffer_ != nullptr; }
  // These two require allocated().
  int home() const { return home_; }
  const std::shared_ptr<DeviceBuffer>& buffer() const { return buffer_; }

  // Whether `device` is its home, or has a replica, filled or not.
  bool IsOn(int device) const ABSL_LOCKS_EXCLUDED(mutex_);
  // The devices that have its values, in order.
  std::vector<int> Devices() const ABSL_LOCKS_EXCLUDED(mutex_);
  // The replica on `heap`, which is not its home's. It is made if there is
  // none.
  absl::StatusOr<std::shared_ptr<Replica>> ReplicaOn(DeviceHeap& heap,
                                                     Tenant tenant,
                                                     ReplicasInUse in_use)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Notes that a caller has found it by its handle or name, so that its maker
  // has finished. What is computed from it stays valid from then on.
  void MarkComplete() { complete_.store(true, std::memory_order_relaxed); }
  bool complete() const { return complete_.load(std::memory_order_relaxed); }
  SplitCache& splits() { return splits_; }

  // Notes how long a call that reads it takes.
  void NoteCall(double seconds) {
    call_seconds_.store(seconds, std::memory_order_relaxed);
  }
  // Notes that a call could have ended `seconds` sooner on a device without the
  // tensor. True once such recent losses add up to `enough`.
  bool NoteDelay(double seconds, double enough, Time now)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  friend class Replica;
  friend class ReplicaTable;

  struct ReplicaSlot {
    std::weak_ptr<Replica> shared;
    // Until it is filled, only the jobs that want it keep it.
    std::shared_ptr<Replica> filled;
  };

  // These do nothing to a replica that has been dropped.
  void KeepReplica(const std::shared_ptr<Replica>& replica)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void DropReplica(const Replica& replica) ABSL_LOCKS_EXCLUDED(mutex_);
  std::shared_ptr<Replica> FindReplica(int device) const
      ABSL_LOCKS_EXCLUDED(mutex_);

  const Layout layout_;
  const PaddedLayout padded_;
  bool may_grow_ = false;
  int home_ = -1;
  std::shared_ptr<DeviceBuffer> buffer_;

  std::atomic<bool> complete_ = false;
  SplitCache splits_;
  std::atomic<double> call_seconds_ = 0;
  // Held while a replica is made, which can evict others.
  absl::Mutex making_replica_;
  mutable absl::Mutex mutex_;
  absl::btree_map<int, ReplicaSlot> replicas_ ABSL_GUARDED_BY(mutex_);
  double delay_ ABSL_GUARDED_BY(mutex_) = 0;
  Time delayed_since_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_STORED_TENSOR_H_
