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
#include "server/store/stored_index.h"
#include "server/store/stored_program.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

enum class NameKind : uint8_t { kTensor, kProgram, kIndex };

// The last parts that the data folder has of a tensor, which a later append is
// to merge.
struct SmallParts {
  int64_t count = 0;
  int64_t first_row = 0;
};

// What a name held at one moment: a tensor, a program or an index.
struct NameEntry {
  NameKind kind() const {
    if (index != nullptr) return NameKind::kIndex;
    return program != nullptr ? NameKind::kProgram : NameKind::kTensor;
  }
  // For a DropObserver.
  const void* source() const {
    if (index != nullptr) return index.get();
    return program != nullptr ? static_cast<const void*>(program.get())
                              : tensor.get();
  }

  std::string name;
  std::shared_ptr<StoredTensor> tensor;
  // Microseconds since 1970 or a little more, so none recurs after a restart.
  uint64_t generation = 0;
  Time expiry = Time::max();
  // It can be neither replaced nor removed.
  bool preloaded = false;
  std::shared_ptr<const StoredProgram> program;
  // The data folder has it, or in a swap, is to get it.
  bool on_disk = false;
  SmallParts small_parts;
  std::shared_ptr<const StoredIndex> index;
};

// A name to set. Its generation is filled in when that is done.
struct Swap {
  NameEntry entry;
  // The generation that the name must hold; 0 for none.
  std::optional<uint64_t> expected;
  // For a program that is to be on disk: what compiles to it again.
  std::string definition;
  // For an append: as in Edit.
  int64_t replaced_parts = 0;
};

// FAILED_PRECONDITION unless `name` holds the generation that is expected.
absl::Status CheckGeneration(const std::string& name, uint64_t held,
                             uint64_t expected);

// NOT_FOUND unless the entry is of that kind.
absl::Status CheckKind(const NameEntry& entry, NameKind kind);

// Cuts a list to a page of `size`, and gives the name that the next page comes
// after, if there is one.
std::string CutPage(std::vector<NameEntry>& list, size_t size);

// Each tenant's names. An error's message starts with "name" or
// "if_generation". Thread-safe.
class NameTable {
 public:
  using Key = std::pair<Tenant, std::string>;

  // Calls `before_drop`, with its lock held, before a name loses what it holds.
  explicit NameTable(const DropObserver& before_drop)
      : before_drop_(before_drop) {}

  absl::StatusOr<NameEntry> Find(Tenant tenant, const std::string& name,
                                 NameKind kind = NameKind::kTensor) const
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

  // For a writer that has to check, write to a disk and only then swap, and
  // keeps other changes out meanwhile. Set takes the generations as they are.
  absl::Status CheckRemoval(Tenant tenant, const std::string& name,
                            uint64_t generation) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  uint64_t NewGeneration() ABSL_LOCKS_EXCLUDED(mutex_);
  void Set(Tenant tenant, std::span<const Swap> swaps)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // All new generations will be above `last`.
  void SkipGenerations(uint64_t last) ABSL_LOCKS_EXCLUDED(mutex_);

  // Gives a name the same rows in other memory, and leaves its generation.
  // False if it no longer holds what `entry` says.
  bool MoveIndex(Tenant tenant, const NameEntry& entry,
                 std::shared_ptr<const StoredIndex> moved)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Marks a name that is in use as preloaded.
  void Freeze(Tenant tenant, const std::string& name)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Up to `count` of the names of one kind that start with `prefix` and sort
  // after `after`.
  std::vector<NameEntry> List(Tenant tenant, const std::string& prefix,
                              const std::string& after, size_t count,
                              NameKind kind = NameKind::kTensor) const
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Removes the names whose time is up, and gives them.
  std::vector<Key> Expire(Time now) ABSL_LOCKS_EXCLUDED(mutex_);
  Time FirstExpiry() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  absl::Status CheckRemovalLocked(const Key& key, uint64_t generation) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t NewGenerationLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Gives what the name held, as Extract does.
  NameEntry SetLocked(Tenant tenant, const NameEntry& entry)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckLocked(const Key& key,
                           std::optional<uint64_t> expected) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Gives what the name holds to the caller, to free outside the lock.
  NameEntry Extract(const Key& key) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const DropObserver& before_drop_;
  mutable absl::Mutex mutex_;
  absl::btree_map<Key, NameEntry> names_ ABSL_GUARDED_BY(mutex_);
  absl::btree_set<std::pair<Time, Key>> by_expiry_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_generation_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_NAME_TABLE_H_
