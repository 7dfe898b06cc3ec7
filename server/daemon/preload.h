#ifndef REMUL_SERVER_DAEMON_PRELOAD_H_
#define REMUL_SERVER_DAEMON_PRELOAD_H_

#include <atomic>
#include <string>

#include "absl/status/status.h"
#include "server/service/service.h"

namespace remul::server {

// One value of --preload.
struct PreloadSource {
  std::string given;
  // Empty if none is named.
  std::string tenant;
  // Goes before each tensor's name.
  std::string prefix;
  // As OpenCheckpoint takes it.
  std::string path;
};

// Stores its tensors under their names, which then cannot change. CANCELLED
// soon after `stop`, if any, is set.
absl::Status Preload(const PreloadSource& source, Service& service,
                     Store& store, const std::atomic<bool>* stop);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_PRELOAD_H_
