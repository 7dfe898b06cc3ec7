#ifndef REMUL_CLIENT_CPP_SESSION_SESSION_H_
#define REMUL_CLIENT_CPP_SESSION_SESSION_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/base/settings.h"
#include "client/cpp/base/task_queue.h"
#include "client/cpp/base/threads.h"
#include "client/cpp/session/pending_call.h"
#include "client/cpp/session/release_queue.h"

namespace remul::internal {

class GrpcConnection;
class SharedArrays;

inline absl::Status ClientGone() {
  return absl::FailedPreconditionError(
      "the client that made this tensor is gone");
}

// A client's dealings with one daemon: it chooses the lane, connects again and
// repeats what may be repeated. Its tensors keep it in memory after it has been
// closed. Thread-safe.
class Session : public Owner, public std::enable_shared_from_this<Session> {
 public:
  Session(Endpoint endpoint, std::shared_ptr<const Settings> settings);
  ~Session() override;

  // FAILED_PRECONDITION in a forked child, in a callback, or in a signal's
  // handler that has interrupted a call.
  absl::Status CheckMayBlock() const;
  // Connects, unless it is connected.
  absl::Status Reach(Deadline deadline) { return GetLane(deadline).status(); }
  // Waits until no call is in flight, then ends the connections and threads.
  // `retired` says that the daemon has gone, rather than the client.
  void Close(bool retired = false);

  const Endpoint& endpoint() const { return endpoint_; }
  Transport transport() const { return transport_; }
  int in_flight() const { return in_flight_; }
  // As of connecting.
  std::string instance() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Set by a call that ends as UNAVAILABLE. It does not stop later ones.
  bool lost() const { return lost_; }
  void set_lost(bool lost) { lost_ = lost; }

  // For a session that has calls in flight or is frozen, asks whether its
  // daemon still answers. If not and `may_freeze`, it is lost; see
  // Lane::SetFrozen.
  void CheckFrozen(bool may_freeze);

  // Makes attempts until one succeeds or nothing can help. It may go on from
  // one that Start began.
  absl::Status Run(PendingCall& call);
  // Begins one attempt, which ends in `call.OnAnswer`. It returns false instead
  // if that would have to wait for more than room on the connection.
  bool Start(PendingCall& call);

  absl::StatusOr<std::shared_ptr<TensorRef>> Refer(const v1::TensorInfo& info);
  // Asks the server about `name`. With `hold`, the result has a handle.
  absl::StatusOr<std::shared_ptr<TensorRef>> Find(const std::string& name,
                                                  bool hold, Deadline deadline);
  absl::StatusOr<std::shared_ptr<ProgramRef>> FindProgram(
      const std::string& name, Deadline deadline);
  // The tensor is freed in the background, and before any later call runs.
  void Release(const std::string& handle) override;

 private:
  // Count the calls in flight, for Close. Enter fails once that has begun.
  absl::Status Enter();
  void Leave();

  absl::Status Attempt(PendingCall& call);
  // Decodes the attempt that has ended with `status`, or notes what may help.
  absl::Status Conclude(PendingCall& call, absl::Status status);
  // Takes the call's RetryAction. OK if another attempt is to follow.
  absl::Status PrepareRetry(PendingCall& call);

  // Looks again at the names that the call follows. True if that can help.
  absl::StatusOr<bool> Refresh(PendingCall& call);

  void FlushReleases(Deadline deadline);
  // Frees what has been dropped or has lain idle, now and at each tick.
  void Tidy();

  // Null if the lane is broken.
  std::shared_ptr<Lane> WorkingLane() ABSL_LOCKS_EXCLUDED(mutex_);
  // Connects again if it is.
  absl::StatusOr<std::shared_ptr<Lane>> GetLane(Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<std::shared_ptr<Lane>> Connect(Deadline deadline);

  const Process process_;
  const Endpoint endpoint_;
  const std::shared_ptr<const Settings> settings_;
  const ConnectOptions& options_;
  const std::shared_ptr<SharedArrays> arrays_;
  std::unique_ptr<GrpcConnection> grpc_;
  std::atomic<Transport> transport_ = Transport::kGrpc;
  // Negative once closed.
  std::atomic<int> in_flight_ = 0;
  std::atomic<bool> retired_ = false;
  std::atomic<bool> lost_ = false;
  std::atomic<bool> frozen_ = false;

  // Keeps `grpc_` for a ping, which does not count as a call in flight.
  std::mutex pinging_;
  std::timed_mutex connecting_;
  mutable Mutex mutex_;
  std::string instance_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Lane> lane_ ABSL_GUARDED_BY(mutex_);

  ReleaseQueue releases_;
  TaskQueue background_{1};
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_SESSION_SESSION_H_
