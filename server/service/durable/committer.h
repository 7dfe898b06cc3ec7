#ifndef REMUL_SERVER_SERVICE_DURABLE_COMMITTER_H_
#define REMUL_SERVER_SERVICE_DURABLE_COMMITTER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "server/disk/data_folder.h"
#include "server/service/tenant_table.h"
#include "server/store/name_table.h"

namespace remul::server {

// One caller's change to some names, whose parts have been written.
struct Change {
  Caller caller;
  // One for each swap. Without swaps there is one, whose name is to be removed.
  std::vector<Edit> edits;
  std::span<Swap> swaps;
  // For a removal, as in NameTable::Remove.
  uint64_t generation = 0;
};

// For an error of the folder. Its code is never FAILED_PRECONDITION.
absl::Status NotWritten(const std::string& name, const absl::Status& status);

// Checks changes, commits them to the folder and then shows them in the table,
// in one order. Those that come during a commit share the next. Nothing else
// may change the table. Thread-safe; calls block.
class Committer {
 public:
  Committer(DataFolder& folder, NameTable& names, const TenantTable& tenants)
      : folder_(folder), names_(names), tenants_(tenants) {}

  absl::Status Commit(Change& change) ABSL_LOCKS_EXCLUDED(mutex_);
  void Expire(Time now) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Waiting {
    Change& change;
    absl::Status status;
    bool done = false;
  };

  // Takes the waiting changes that have no name in common.
  std::vector<Waiting*> TakeGroup() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // These are for the one thread that has set `committing_`.
  void CommitGroup(std::span<Waiting* const> group);
  absl::Status Check(const Change& change);

  DataFolder& folder_;
  NameTable& names_;
  const TenantTable& tenants_;
  absl::Mutex mutex_;
  absl::CondVar committed_;
  bool committing_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Waiting*> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DURABLE_COMMITTER_H_
