#ifndef REMUL_SERVER_SERVICE_DURABLE_NAME_WRITER_H_
#define REMUL_SERVER_SERVICE_DURABLE_NAME_WRITER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/thread_pool.h"
#include "server/scheduler/scheduler.h"
#include "server/service/tenant_table.h"
#include "server/store/store.h"

namespace remul::server {

class DataFolder;
struct PartTensor;
struct Record;

// Makes every change to the store's names. With a data folder, a change is on
// the disk before anyone can see it, and the calls that make one block. An
// error's message starts with "name" or "if_generation". Thread-safe.
class NameWriter {
 public:
  // Describes a swap's entry in its record, and gives its part; see kinds.h.
  using Saver = absl::FunctionRef<absl::StatusOr<std::vector<PartTensor>>(
      const Swap&, Record&)>;

  NameWriter(Store& store, Scheduler& scheduler, const TenantTable& tenants);
  ~NameWriter();

  // Only while idle. The store has the folder's names already.
  void UseFolder(std::unique_ptr<DataFolder> folder);
  bool has_folder() const { return has_folder_; }
  // What the folder counts against its limit. Requires one.
  int64_t disk_bytes() const;
  // Whether a change is under way.
  bool Busy() const;

  // Where a change that writes about `bytes` has to be made. Null if there is
  // no folder: then any thread will do.
  ThreadPool* PoolFor(int64_t bytes);

  // As NameTable::Commit, unless the caller has given up by then. The entries
  // that are `on_disk` are written, and the folder forgets the other names.
  absl::Status Commit(const Caller& caller, std::span<Swap> swaps);
  // The same for a tensor that has the `old_rows` of the generation that is
  // expected, and then more. FAILED_PRECONDITION means that the name has
  // changed.
  absl::Status Append(const Caller& caller, Swap& swap, int64_t old_rows);
  // What those two do. With `append`, the names keep their earlier parts.
  absl::Status Write(const Caller& caller, std::span<Swap> swaps, bool append,
                     Saver save);
  // As NameTable::Remove. It also takes a name that only the folder has.
  absl::Status Remove(const Caller& caller, const std::string& name,
                      uint64_t generation);
  // As NameTable::Expire. It never blocks.
  void Expire(Time now);

 private:
  struct Disk;

  Store& store_;
  Scheduler& scheduler_;
  const TenantTable& tenants_;
  std::unique_ptr<Disk> disk_;
  // Metrics are served while the folder loads.
  std::atomic<bool> has_folder_ = false;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DURABLE_NAME_WRITER_H_
