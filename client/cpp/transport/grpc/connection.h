#ifndef REMUL_CLIENT_CPP_TRANSPORT_GRPC_CONNECTION_H_
#define REMUL_CLIENT_CPP_TRANSPORT_GRPC_CONNECTION_H_

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/base/settings.h"
#include "client/cpp/base/task_queue.h"
#include "client/cpp/base/threads.h"
#include "client/cpp/request/exchange.h"
#include "client/cpp/transport/grpc/bulk_connections.h"
#include "client/cpp/transport/staging_pool.h"

namespace remul::internal {

class GrpcChannel;
class GrpcQueue;
class GrpcStream;

// The gRPC connections to one address, and the lease held over them. Each is
// made on first use. Thread-safe.
class GrpcConnection {
 public:
  // Both arguments must outlive it.
  GrpcConnection(const Endpoint& endpoint, const Settings& settings);
  // Ends the lease. No call may be in flight.
  ~GrpcConnection();

  const Endpoint& endpoint() const { return endpoint_; }
  const ConnectOptions& options() const { return settings_.options; }

  // Private memory for chunks and results to pass through.
  const std::shared_ptr<StagingPool>& staging() const { return staging_; }
  BulkConnections& bulk() { return bulk_; }

  // Asks who is there. If the connections have gone stale, or lead to another
  // instance than before, it replaces them.
  absl::StatusOr<v1::GetServerInfoResponse> Describe(Deadline deadline);

  // Calls the method that takes `request`. A refusal is tried again in place,
  // since this may be one step of a long transfer.
  absl::Status Call(const google::protobuf::Message& request,
                    google::protobuf::Message* response, Deadline deadline);
  absl::Status Call(Exchange& exchange);
  // Starts an Execute, and calls `done` once on another thread.
  void Start(Exchange& exchange, Done done);

  // The lease, which is a new one if the last has ended. The server keeps it
  // for `grace` without a stream.
  absl::StatusOr<std::string> Lease(std::chrono::milliseconds grace,
                                    Deadline deadline);

  // Channel 0 carries every call but those that move arrays.
  std::shared_ptr<GrpcChannel> Channel(size_t index = 0)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Forgets the channels from `first` on, so that their next use connects at
  // once, with no back-off. Calls in flight keep theirs.
  void HangUp(size_t first) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // Ends the calls that nobody waits for.
  void Read();
  // These two need `lease_mutex_`. Resume leaves `lease_` empty if it has
  // ended.
  absl::Status OpenLease(Deadline deadline);
  absl::Status ResumeLease(Deadline look_until, Deadline deadline);
  void WatchLease();

  const Endpoint& endpoint_;
  const Settings& settings_;
  const std::shared_ptr<StagingPool> staging_;
  BulkConnections bulk_;
  std::atomic<bool> may_spin_;
  Mutex mutex_;
  std::vector<std::shared_ptr<GrpcChannel>> channels_ ABSL_GUARDED_BY(mutex_);
  std::string instance_ ABSL_GUARDED_BY(mutex_);

  // Guards the next three. It is held across calls, so waits have deadlines.
  std::timed_mutex lease_mutex_;
  std::chrono::milliseconds lease_period_{0};
  std::string lease_;
  std::unique_ptr<GrpcStream> lease_stream_;
  TaskQueue watcher_{1};

  std::once_flag reader_started_;
  std::unique_ptr<GrpcQueue> queue_;
  std::jthread reader_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_GRPC_CONNECTION_H_
