#ifndef REMUL_SERVER_SERVICE_DURABLE_LOAD_H_
#define REMUL_SERVER_SERVICE_DURABLE_LOAD_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/disk/data_folder.h"
#include "server/scheduler/scheduler.h"
#include "server/service/tenant_table.h"

namespace remul::server {

// What became of a folder's names. Those that are not served stay on the disk.
struct LoadReport {
  int64_t loaded = 0;
  // A line for each that is damaged.
  std::vector<std::string> errors;
  // Lines about the others that are not served.
  std::vector<std::string> warnings;
};

// Gives the store the folder's names, but for those that it has already, and
// deletes the expired ones. Fails if one finds no room. CANCELLED soon after
// `stop`, if any, is set.
absl::StatusOr<LoadReport> LoadNames(DataFolder& folder, Store& store,
                                     Scheduler& scheduler,
                                     const TenantTable& tenants,
                                     const std::atomic<bool>* stop);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_DURABLE_LOAD_H_
