#ifndef REMUL_CLIENT_CPP_GRPC_LEASE_H_
#define REMUL_CLIENT_CPP_GRPC_LEASE_H_

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "client/cpp/grpc_channel.h"

namespace remul::internal {

// Keeps a lease open from its first use. Thread-safe.
//
// A thread looks at the stream a few times within the server's grace time, and
// resumes the lease if the stream has broken. It does not wait on the stream,
// since it would then do gRPC's polling and hand every reply to its caller.
class GrpcLease {
 public:
  explicit GrpcLease(std::function<std::shared_ptr<GrpcChannel>()> channel);
  // Closes the lease.
  ~GrpcLease();

  // The lease, which is a new one if the last has ended. The server keeps it
  // for `grace` without a stream.
  absl::StatusOr<std::string> Get(std::chrono::milliseconds grace,
                                  Deadline deadline);

 private:
  class Stream;

  // These need `mutex_`. Resume leaves `id_` empty if the lease has ended.
  absl::Status Open(Deadline deadline);
  absl::Status Resume(Deadline look_until, Deadline deadline);

  void Watch(const std::stop_token& stop);

  const std::function<std::shared_ptr<GrpcChannel>()> channel_;
  // Guards the rest. It is held across calls, so waits for it have deadlines.
  std::timed_mutex mutex_;
  std::chrono::milliseconds period_{0};
  std::string id_;
  std::unique_ptr<Stream> stream_;
  std::jthread watcher_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_GRPC_LEASE_H_
