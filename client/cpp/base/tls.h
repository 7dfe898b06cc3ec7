#ifndef REMUL_CLIENT_CPP_BASE_TLS_H_
#define REMUL_CLIENT_CPP_BASE_TLS_H_

// gRPC does the TLS, but says little when it fails. This finds the causes.

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/base/deadline.h"
#include "client/cpp/base/endpoint.h"
#include "remul/connect_options.h"

namespace remul::internal {

struct Tls {
  // The paths, and the server's name.
  TlsOptions options;
  // The files' text; empty where there is no file.
  std::string ca;
  std::string cert;
  std::string key;
};

// Fails unless each file holds what it should.
absl::StatusOr<Tls> ReadTls(const TlsOptions& options);

// Makes a handshake with a server that gRPC could not connect to, and sends
// nothing else. Returns what is wrong, or nothing if TLS is not the cause.
std::string ExplainHandshake(const Endpoint& endpoint,
                             const std::optional<Tls>& tls, Deadline deadline);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BASE_TLS_H_
