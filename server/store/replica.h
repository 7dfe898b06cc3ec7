#ifndef REMUL_SERVER_STORE_REPLICA_H_
#define REMUL_SERVER_STORE_REPLICA_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/core/caller.h"
#include "server/store/device_buffer.h"
#include "server/store/drop_observer.h"

namespace remul::server {

class ReplicaTable;
class StoredTensor;

// A stored tensor's copy on a device other than its home. All the jobs that
// want it share it, and wait until the first of them has had it filled. From
// then on the tensor keeps it, until it is evicted. Thread-safe.
class Replica : public std::enable_shared_from_this<Replica> {
 public:
  using Waiter = absl::AnyInvocable<void(const absl::Status&)>;

  // For ReplicaTable::Add.
  Replica(ReplicaTable& table, const std::shared_ptr<StoredTensor>& tensor,
          std::shared_ptr<DeviceBuffer> buffer);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  int device() const;
  DeviceBuffer& buffer() const { return *buffer_; }
  bool filled() const { return filled_; }
  // Those that were used longest ago are evicted first.
  void MarkUsed() { used_.store(Clock::now(), std::memory_order_relaxed); }

  // Calls `waiter` with the outcome of filling it: now, if that is known. The
  // first caller gets the tensor, and has to copy that and then call Finish.
  std::shared_ptr<StoredTensor> Await(Waiter waiter)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void Finish(const absl::Status& outcome) ABSL_LOCKS_EXCLUDED(mutex_);
  // In place of those two, for memory that is to hold a KeptSplit.
  void ForgoFilling() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  friend class ReplicaTable;

  ReplicaTable& table_;
  const std::weak_ptr<StoredTensor> tensor_;
  std::shared_ptr<DeviceBuffer> buffer_;
  std::atomic<bool> filled_ = false;
  std::atomic<Time> used_ = Clock::now();
  absl::Mutex mutex_;
  // Keeps the tensor until it is to be copied.
  std::shared_ptr<StoredTensor> source_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> outcome_ ABSL_GUARDED_BY(mutex_);
  std::vector<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
};

// The replicas that one job reads. Evicting them would not help that job.
using ReplicasInUse = std::span<const std::shared_ptr<Replica>>;

// The replicas on one device, for as long as they have memory. Thread-safe.
class ReplicaTable {
 public:
  // Tells `before_drop` of each tensor that loses a replica.
  ReplicaTable(int device, const DropObserver& before_drop)
      : device_(device), before_drop_(before_drop) {}

  int device() const { return device_; }

  // `buffer` is counted as the tenant's.
  std::shared_ptr<Replica> Add(Tenant tenant,
                               const std::shared_ptr<StoredTensor>& tensor,
                               std::shared_ptr<DeviceBuffer> buffer)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // These leave out `in_use`, and the replicas of others than `tenant`.
  int64_t Bytes(std::optional<Tenant> tenant, ReplicasInUse in_use) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Takes the least recently used from its tensor. Its memory comes free once
  // no job has it. False if all have been evicted.
  bool EvictOne(std::optional<Tenant> tenant, ReplicasInUse in_use)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  friend class Replica;

  struct Entry {
    Tenant tenant;
    int64_t bytes;
    bool evicted = false;
  };

  void Remove(const Replica* replica) ABSL_LOCKS_EXCLUDED(mutex_);

  const int device_;
  const DropObserver& before_drop_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<const Replica*, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Tenant, int64_t> bytes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_REPLICA_H_
