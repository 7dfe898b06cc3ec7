#ifndef REMUL_CLIENT_CPP_TRANSPORT_GRPC_BULK_CONNECTIONS_H_
#define REMUL_CLIENT_CPP_TRANSPORT_GRPC_BULK_CONNECTIONS_H_

#include <cstddef>
#include <deque>
#include <span>
#include <string>
#include <utility>

#include "client/cpp/base/deadline.h"
#include "client/cpp/base/endpoint.h"
#include "client/cpp/base/threads.h"
#include "common/unique_fd.h"

namespace remul::internal {

// These block, and are false once the connection has broken.
bool SendAll(const UniqueFd& socket, std::span<const std::byte> bytes);
bool ReceiveAll(const UniqueFd& socket, std::span<std::byte> bytes);

// Makes the bulk connections to one address, and keeps those that are idle; see
// transfer.proto. Thread-safe.
class BulkConnections {
 public:
  // `endpoint` must outlive it.
  explicit BulkConnections(const Endpoint& endpoint) : endpoint_(endpoint) {}

  // An idle one, which the server may have closed. Not valid if there is none.
  UniqueFd Take() ABSL_LOCKS_EXCLUDED(mutex_);
  // Not valid unless that instance of the server answers. It then makes no
  // further try for some minutes.
  UniqueFd Connect(const std::string& instance, Deadline deadline);
  void Keep(UniqueFd socket) ABSL_LOCKS_EXCLUDED(mutex_);
  // Closes those that have been idle for 30 s.
  void Age() ABSL_LOCKS_EXCLUDED(mutex_);
  // For another instance of the server.
  void Reset() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const Endpoint& endpoint_;
  std::atomic<Deadline> paused_until_ = Deadline();
  Mutex mutex_;
  // With the time since when, oldest first.
  std::deque<std::pair<Deadline, UniqueFd>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_GRPC_BULK_CONNECTIONS_H_
