#ifndef REMUL_SERVER_DAEMON_TLS_FILES_H_
#define REMUL_SERVER_DAEMON_TLS_FILES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/transport/grpc/grpc_transport.h"

namespace remul::server {

// The paths that the flags give. Any may be empty.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;
};

struct CheckedTls {
  // Nothing if there is no TLS.
  std::optional<Tls> tls;
  // Of the server's own certificate.
  absl::Time expiry = absl::InfiniteFuture();
  // What will keep some clients out.
  std::vector<std::string> warnings;
};

// Reads and checks them, since gRPC would only fail each handshake.
absl::StatusOr<CheckedTls> ReadTls(const TlsFiles& files);

// Such as "2030-01-31 12:00:00 UTC".
std::string FormatUtc(absl::Time time);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_TLS_FILES_H_
