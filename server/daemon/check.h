#ifndef REMUL_SERVER_DAEMON_CHECK_H_
#define REMUL_SERVER_DAEMON_CHECK_H_

#include <ostream>

#include "absl/status/status.h"
#include "server/daemon/devices.h"
#include "server/daemon/server.h"

namespace remul::server {

// For --check: describes the host and its devices, and tries each of those with
// copies and with products of every type. It listens nowhere. If a device is
// stuck, it ends the process.
absl::Status CheckHost(const Devices& devices, const ServerOptions& options,
                       std::ostream& out);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_CHECK_H_
