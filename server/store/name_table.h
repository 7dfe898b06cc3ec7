#ifndef REMUL_SERVER_STORE_NAME_TABLE_H_
#define REMUL_SERVER_STORE_NAME_TABLE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/core/caller.h"
#include "server/store/drop_observer.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

// What a name held at one moment.
struct NamedTensor {
  std::string name;
  std::shared_ptr<StoredTensor> tensor;
  // Microseconds since 1970 or a little more, so none recurs after a restart.
  uint64_t generation = 0;
  Time expiry = Time::max();
  // It can be neither replaced nor removed.
  bool preloaded = false;
};

// A name to set. Its generation is filled in when that is done.
struct Swap {
  NamedTensor entry;
  // The generation that the name must hold; 0 for none.
  std::optional<uint64_t> expected;
};

// FAILED_PRECONDITION unless `name` holds the generation that is expected.
absl::Status CheckGeneration(const std::string& name, uint64_t held,
                             uint64_t expected);

// Each tenant's named tensors. An error's message starts with "name" or
// "if_generation". Thread-safe.
class NameTable {
 public:
  // Calls `before_drop`, with its lock held, before a name loses its tensor.
  explicit NameTable(const DropObserver& before_drop)
      : before_drop_(before_drop) {}

  absl::StatusOr<NamedTensor> Find(Tenant tenant, const std::string& name) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Unless `generation` is 0, the name must hold that one.
  absl::Status Remove(Tenant tenant, const std::string& name,
                      uint64_t generation) ABSL_LOCKS_EXCLUDED(mutex_);

  // FAILED_PRECONDITION if Commit would now refuse the swap.
  absl::Status Check(Tenant tenant, const Swap& swap) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Does all of the swaps, whose names differ, at once; or none of them.
  absl::Status Commit(Tenant tenant, std::span<Swap> swaps)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Marks a name that is in use as preloaded.
  void Freeze(Tenant tenant, const std::string& name)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Up to `count` of the names that start with `prefix` and sort after `after`.
  std::vector<NamedTensor> List(Tenant tenant, const std::string& prefix,
                                const std::string& after, size_t count) const
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Removes the names whose time is up.
  void Expire(Time now) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using Key = std::pair<Tenant, std::string>;

  absl::StatusOr<NamedTensor> FindLocked(const Key& key) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckLocked(const Key& key,
                           std::optional<uint64_t> expected) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Gives the name's tensor, if any, to the caller, to free outside the lock.
  std::shared_ptr<StoredTensor> Extract(const Key& key)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const DropObserver& before_drop_;
  mutable absl::Mutex mutex_;
  absl::btree_map<Key, NamedTensor> names_ ABSL_GUARDED_BY(mutex_);
  absl::btree_set<std::pair<Time, Key>> by_expiry_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_generation_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_NAME_TABLE_H_
