#ifndef REMUL_SERVER_DAEMON_TOKEN_FILE_H_
#define REMUL_SERVER_DAEMON_TOKEN_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/service/tenant_table.h"

namespace remul::server {

// Reads the file of --tokens; docs/tenants.md gives its format. An error gives
// the line, and none of its text, since any of that might be a token.
absl::StatusOr<std::vector<TenantSpec>> ReadTokenFile(const std::string& path);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_TOKEN_FILE_H_
