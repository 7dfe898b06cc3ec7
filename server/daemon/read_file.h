#ifndef REMUL_SERVER_DAEMON_READ_FILE_H_
#define REMUL_SERVER_DAEMON_READ_FILE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "server/core/limits.h"

namespace remul::server {

// The whole of a text file, without a byte order mark and with LF for each
// kind of line end. It may be a pipe. An error calls it `what`.
absl::StatusOr<std::string> ReadTextFile(const char* what,
                                         const std::string& path,
                                         int64_t most_bytes = 16 * kMiB);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_READ_FILE_H_
