#ifndef REMUL_SERVER_DAEMON_PRELOAD_H_
#define REMUL_SERVER_DAEMON_PRELOAD_H_

#include <atomic>
#include <string>

#include "absl/status/status.h"
#include "server/service/service.h"

namespace remul::server {

// Stores the tensors of one value of --preload, [TENANT=]FILE, under their
// names, which then cannot change. CANCELLED soon after `stop`, if any, is set.
absl::Status Preload(const std::string& value, Service& service, Store& store,
                     const std::atomic<bool>* stop);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_PRELOAD_H_
