#ifndef REMUL_SERVER_TRANSPORT_GRPC_GRPC_TRANSPORT_H_
#define REMUL_SERVER_TRANSPORT_GRPC_GRPC_TRANSPORT_H_

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/service/service.h"

namespace remul::server {

// Keys and certificates, as PEM text.
struct Tls {
  std::string certificate_chain;
  std::string key;
  // Unless it is empty, a client must have a certificate that one of these has
  // signed.
  std::string client_authorities;
};

// Serves a Service over gRPC, with standard health checks and reflection.
class GrpcTransport {
 public:
  // Port 0 picks a free one. With `bulk` and no TLS, it takes bulk connections
  // on that port too.
  static absl::StatusOr<std::unique_ptr<GrpcTransport>> Start(
      const std::string& host, int port, const std::optional<Tls>& tls,
      bool bulk, Service& service);
  // Asks the server at HOST:PORT, which has no TLS, whether it is serving.
  static absl::Status Probe(const std::string& address,
                            std::chrono::milliseconds timeout);

  // Gives replies a moment to leave, cancels the calls that are left, and waits
  // until the service has answered them.
  virtual ~GrpcTransport() = default;

  virtual int port() const = 0;
  // What health checks are told. At first, false.
  virtual void SetServing(bool serving) = 0;
  // For new connections. It turns neither TLS nor client certificates on or
  // off.
  virtual void SetTls(const Tls& tls) = 0;
  // Due after tokens have been revoked.
  virtual void DropRevoked() = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_GRPC_TRANSPORT_H_
