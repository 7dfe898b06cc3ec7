#ifndef REMUL_SERVER_DAEMON_ADDRESS_H_
#define REMUL_SERVER_DAEMON_ADDRESS_H_

#include <string>

#include "absl/status/statusor.h"

namespace remul::server {

// Where to listen.
struct Address {
  // Reads HOST:PORT. An error names `flag`.
  static absl::StatusOr<Address> Parse(const char* flag,
                                       const std::string& text);

  bool IsLoopback() const;
  std::string ToString() const { return host + ":" + std::to_string(port); }

  // An IPv6 address keeps its brackets.
  std::string host;
  int port = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_ADDRESS_H_
