#ifndef REMUL_SERVER_TRANSPORT_GRPC_TLS_CREDENTIALS_H_
#define REMUL_SERVER_TRANSPORT_GRPC_TLS_CREDENTIALS_H_

#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "grpc/grpc_security.h"
#include "grpcpp/security/server_credentials.h"
#include "server/transport/grpc/grpc_transport.h"

namespace remul::server {

// A server's TLS, which can be replaced while it runs. Thread-safe.
class TlsCredentials {
 public:
  explicit TlsCredentials(const Tls& tls)
      : wants_certificates_(!tls.client_authorities.empty()), unfetched_(tls) {}

  // For one server, which this must outlive.
  std::shared_ptr<grpc::ServerCredentials> ForServer();

  // As GrpcTransport::SetTls.
  void Replace(const Tls& tls) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // gRPC calls it as it starts, and before each handshake.
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* credentials, grpc_ssl_server_certificate_config** config);

  const bool wants_certificates_;
  absl::Mutex mutex_;
  std::optional<Tls> unfetched_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_TLS_CREDENTIALS_H_
