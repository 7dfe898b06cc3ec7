#ifndef REMUL_CLIENT_CPP_GRPC_CONNECTION_H_
#define REMUL_CLIENT_CPP_GRPC_CONNECTION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/exchange.h"
#include "client/cpp/packing.h"
#include "client/cpp/settings.h"

namespace remul::internal {

// The gRPC connections to one address, and the lease held over them. Each is
// made on first use. The interface keeps gRPC's headers from the rest of the
// client. Thread-safe.
class GrpcConnection {
 public:
  // Both arguments must outlive it.
  static std::unique_ptr<GrpcConnection> Create(const Endpoint& endpoint,
                                                const Settings& settings);

  // Ends the lease. No call may be in flight.
  virtual ~GrpcConnection() = default;

  virtual std::string address() const = 0;

  // Asks who is there. If the connections have gone stale, or lead to another
  // instance than before, it replaces them.
  virtual absl::StatusOr<v1::GetServerInfoResponse> Describe(
      Deadline deadline) = 0;

  virtual absl::Status Call(Exchange& exchange) = 0;
  // Starts an Execute, and calls `done` once on another thread.
  virtual void Start(Exchange& exchange, Done done) = 0;

  // The lease, resumed or replaced if its stream has broken.
  virtual absl::StatusOr<std::string> Lease(Deadline deadline) = 0;

  // Streams the array at `host` into a tensor, stored as `store` says. `begin`
  // describes the dense form of `packing`.
  virtual absl::StatusOr<v1::TensorInfo> Upload(
      const v1::BeginUploadRequest& begin, const v1::Store& store,
      const std::byte* host, const Packing& packing, Deadline deadline) = 0;
  // Streams a tensor, from its byte `offset`, into the array at `host`. Sets
  // `touched` if it wrote there, even on failure.
  virtual absl::Status Download(const std::string& handle, int64_t offset,
                                std::byte* host, const Packing& packing,
                                Deadline deadline, bool& touched) = 0;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_GRPC_CONNECTION_H_
