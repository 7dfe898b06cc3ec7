#ifndef REMUL_SERVER_DAEMON_CONFIG_FILE_H_
#define REMUL_SERVER_DAEMON_CONFIG_FILE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace remul::server {

// One `key = value` of the file that --config names.
struct ConfigEntry {
  // "FILE, line N: KEY".
  std::string where;
  std::string key;
  // Strings as TOML reads them, and all else as it is written.
  std::vector<std::string> values;
  // It is a bare true or false, or the key stands alone.
  bool boolean = false;
  // A # touches a value without quotes, and so may be meant as part of it.
  bool ends_at_hash = false;
};

// Reads TOML without tables, and these habits of INI files: values without
// quotes, a key alone, repeated keys, comments after `;`, and `[default]`.
absl::StatusOr<std::vector<ConfigEntry>> ReadConfigFile(
    const std::string& path);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_CONFIG_FILE_H_
