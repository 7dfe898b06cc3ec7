#ifndef REMUL_SERVER_TRANSPORT_GRPC_GRPC_TRANSPORT_H_
#define REMUL_SERVER_TRANSPORT_GRPC_GRPC_TRANSPORT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/service/service.h"

namespace remul::server {

// Serves a Service over gRPC, with standard health checks and reflection.
class GrpcTransport {
 public:
  // Listens on HOST:PORT, where port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<GrpcTransport>> Start(
      const std::string& address, Service& service);

  // Gives replies a moment to leave, cancels the calls that are left, and waits
  // until the service has answered them.
  virtual ~GrpcTransport() = default;

  virtual int port() const = 0;
  // What health checks are told. At first, false.
  virtual void SetServing(bool serving) = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_GRPC_TRANSPORT_H_
