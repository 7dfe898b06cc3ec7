#ifndef REMUL_SERVER_DAEMON_TLS_FILES_H_
#define REMUL_SERVER_DAEMON_TLS_FILES_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/transport/grpc/grpc_transport.h"

namespace remul::server {

// The paths that the flags give. Any may be empty.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;
};

// Reads and checks them, since gRPC would only fail each handshake. Nothing if
// there is no TLS.
absl::StatusOr<std::optional<Tls>> ReadTls(const TlsFiles& files);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_TLS_FILES_H_
