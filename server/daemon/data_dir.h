#ifndef REMUL_SERVER_DAEMON_DATA_DIR_H_
#define REMUL_SERVER_DAEMON_DATA_DIR_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/disk/data_folder.h"
#include "server/service/service.h"

namespace remul::server {

struct DataDirOptions {
  // Empty keeps names in memory alone.
  std::string path;
  // In bytes; 0 is none.
  int64_t limit = 0;
};

// Gives null without a path. Due before the store has any name.
absl::StatusOr<std::unique_ptr<DataFolder>> OpenDataDir(
    const DataDirOptions& options, Store& store);

// Loads the folder's names, logs what it left out, and has the service write
// all changes there from now on. Due after preloading, which is thus never
// written.
absl::Status ServeDataDir(const DataDirOptions& options,
                          std::unique_ptr<DataFolder> folder, Store& store,
                          Scheduler& scheduler, Service& service,
                          const std::atomic<bool>* stop);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_DATA_DIR_H_
