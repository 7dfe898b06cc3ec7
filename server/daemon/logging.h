#ifndef REMUL_SERVER_DAEMON_LOGGING_H_
#define REMUL_SERVER_DAEMON_LOGGING_H_

#include <string>

#include "absl/status/status.h"
#include "server/service/call.h"
#include "server/service/tenant_table.h"

namespace remul::server {

struct LogOptions {
  // "text" or "json".
  std::string format = "text";
  // "debug", "info", "warning" or "error".
  std::string level = "info";
};

// Sends the log to stderr, one line an event, whatever its text holds.
void StartLogging(const LogOptions& options);
// Writes what is left. No call may end after this.
void StopLogging();

// Logs why the process is about to end. It works even after StopLogging.
void LogFatal(const char* reason);

// Logs a call that has ended: any at the level debug, and a few failed ones
// each second at info. It never blocks. Requires StartLogging.
void LogCall(const CallContext& context, const absl::Status& status,
             const TenantTable& tenants);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_LOGGING_H_
