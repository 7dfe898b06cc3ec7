#ifndef REMUL_SERVER_STORE_LEASE_TABLE_H_
#define REMUL_SERVER_STORE_LEASE_TABLE_H_

#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/handle.h"
#include "server/core/caller.h"
#include "server/core/limits.h"
#include "server/store/drop_observer.h"
#include "server/store/pinner.h"
#include "server/store/stored_tensor.h"
#include "server/store/upload.h"

namespace remul::server {

// Leases, and the regions, unnamed tensors and uploads that they own. Another
// tenant's handle is NOT_FOUND, like one that never was. An error's message
// starts with "lease", "region", "handle" or "upload". Thread-safe.
class LeaseTable {
 public:
  using Item = std::variant<HostMemory, std::shared_ptr<StoredTensor>,
                            std::shared_ptr<Upload>>;

  // The sizes of what leases own.
  struct Holdings {
    // With uploads.
    int64_t tensor_bytes = 0;
    // Further handles to tensors.
    int64_t held_bytes = 0;
    int64_t region_bytes = 0;
  };

  // Calls `before_drop`, with its lock held, before a handle stops working.
  LeaseTable(const Limits& limits, const DropObserver& before_drop)
      : limits_(limits), before_drop_(before_drop) {}

  // A new lease, with one holder. It keeps `counted`, and ends if the caller's
  // token is revoked.
  std::string Open(const Caller& caller, Budget::Reservation counted = {})
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Adds a holder, whose token and connection are the lease's from now on.
  absl::Status Resume(const Caller& caller, const std::string& lease)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Removes a holder. Without any, the lease ends after the grace time.
  void Detach(const std::string& lease, Time now) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Close(Tenant tenant, const std::string& lease)
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Check(Tenant tenant, const std::string& lease)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Returns the item's new handle, which keeps `counted`. It is `chosen`,
  // unless that is empty. `held` says that the item is a tensor which has a
  // name or a handle already.
  absl::StatusOr<std::string> Add(Tenant tenant, const std::string& lease,
                                  Item item, Budget::Reservation counted = {},
                                  const std::string& chosen = "",
                                  bool held = false)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // T is one of Item's types.
  template <typename T>
  absl::StatusOr<T> Find(Tenant tenant, const std::string& handle)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    return FindLocked<T>(tenant, handle);
  }

  template <typename T>
  absl::StatusOr<T> Remove(Tenant tenant, const std::string& handle)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    absl::StatusOr<T> item = FindLocked<T>(tenant, handle);
    if (item.ok()) Extract(handle);
    return item;
  }

  absl::flat_hash_map<uint64_t, Holdings> HoldingsByConnection(
      Tenant tenant) const ABSL_LOCKS_EXCLUDED(mutex_);

  // Ends the leases whose grace time is over or whose token is revoked, and
  // drops stalled uploads.
  void Expire(Time now) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Lease {
    Tenant tenant;
    const Credential* credential;
    uint64_t connection;
    Budget::Reservation counted;
    int holders = 1;
    Time expiry = Time::max();
    absl::flat_hash_set<std::string> handles;
    Holdings holdings;
  };
  struct Entry {
    Tenant tenant;
    std::string lease;
    Item item;
    Budget::Reservation counted;
    bool held;
  };

  // Adds the entry's bytes, times `sign`.
  static void Count(const Entry& entry, int sign, Holdings& holdings);
  static absl::Status Unknown(const Item& kind, const std::string& handle);

  template <typename T>
  absl::StatusOr<T> FindLocked(Tenant tenant, const std::string& handle)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const auto found = entries_.find(handle);
    if (found != entries_.end() && found->second.tenant == tenant) {
      if (const T* item = std::get_if<T>(&found->second.item)) return *item;
    }
    return Unknown(T(), handle);
  }

  absl::StatusOr<Lease*> FindLease(Tenant tenant, const std::string& lease)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AnnounceDrop(const Item& item) const;
  // These give the items to the caller, to free once the lock is released.
  Item Extract(const std::string& handle) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(const std::string& lease, std::vector<Item>& items)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Limits limits_;
  const DropObserver& before_drop_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Lease> leases_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // The handles of those entries that are uploads.
  absl::flat_hash_set<std::string> uploads_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_LEASE_TABLE_H_
