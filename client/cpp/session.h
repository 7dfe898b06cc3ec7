#ifndef REMUL_CLIENT_CPP_SESSION_H_
#define REMUL_CLIENT_CPP_SESSION_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/backoff.h"
#include "client/cpp/grpc_connection.h"
#include "client/cpp/lane.h"
#include "client/cpp/mutex.h"
#include "client/cpp/needs.h"
#include "client/cpp/recycler.h"
#include "client/cpp/request.h"
#include "client/cpp/settings.h"
#include "client/cpp/timer.h"
#include "common/thread_pool.h"
#include "remul/client.h"

namespace remul::internal {

class Fleet;
class SharedArrays;

// A call that nobody waits for.
class AsyncCall {
 public:
  virtual ~AsyncCall() = default;

  // As for Session::Call.
  virtual absl::Status Encode(Request& request) = 0;
  virtual absl::Status Decode(Session& session, Request& request) = 0;
  virtual Needs needs() const = 0;
  // Comes last, once.
  virtual void Finish(absl::Status status) = 0;

 private:
  friend class Session;

  Deadline deadline_;
  Backoff backoff_;
  // The last attempt that did not block.
  std::shared_ptr<Lane> lane_;
  std::optional<Request> request_;
};

// A client's dealings with one daemon: it chooses the lane, connects again and
// repeats what may be repeated. Its tensors keep it in memory after it has been
// closed. Thread-safe.
class Session : public std::enable_shared_from_this<Session> {
 public:
  using GetNeeds = std::optional<absl::FunctionRef<Needs()>>;

  Session(std::weak_ptr<Fleet> fleet, Endpoint endpoint,
          std::shared_ptr<const Settings> settings);

  // Connects, unless it is connected.
  absl::Status Reach(Deadline deadline) { return GetLane(deadline).status(); }
  // Returns at a moment when no call is in flight.
  void AwaitIdle() const;
  // Waits until no call is in flight, then ends the connections and threads.
  // `retired` says that the daemon has gone, rather than the client.
  void Close(bool retired = false);

  const Endpoint& endpoint() const { return endpoint_; }
  Transport transport() const { return transport_; }
  int in_flight() const { return in_flight_; }
  // As of connecting.
  std::string instance() const ABSL_LOCKS_EXCLUDED(mutex_);

  // `encode(request)` fills a new request for each attempt. Once one succeeds,
  // `decode(session, request)` gives the result, a Status or a StatusOr. With
  // `needs`, the call may fail over to another session of the fleet.
  template <typename Encode, typename Decode>
  auto Call(Deadline deadline, const Encode& encode, const Decode& decode,
            const GetNeeds& needs = std::nullopt) {
    using Result = std::invoke_result_t<Decode, Session&, Request&>;
    std::optional<Result> result;
    const auto keep = [&](Session& session, Request& request) {
      result.emplace(decode(session, request));
      return absl::OkStatus();
    };
    absl::Status status = Run({deadline, encode, keep, needs});
    return status.ok() ? *std::move(result) : Result(std::move(status));
  }

  // Makes an AsyncCall of the type `Submitted`, and starts it.
  template <typename Submitted, typename... Arguments>
  void Submit(Deadline deadline, Arguments&&... arguments) {
    static_assert(sizeof(Submitted) <= Recycler::kBytes);
    Admit(deadline,
          new (calls_.Take()) Submitted(std::forward<Arguments>(arguments)...));
  }

  absl::StatusOr<Array> Empty(const Geometry& geometry, Deadline deadline);

  // Frees an unnamed tensor if the server is there; else its lease will.
  void Discard(const std::string& handle);

 private:
  struct Errand;
  // Each remedy but waiting is tried once in a call.
  struct Remedies {
    Backoff backoff;
    bool reconnected = false;
    // An attempt may have changed a name or the caller's memory.
    bool left_trace = false;
    Snapshots snapshots;
  };

  // Count the calls in flight, for Close. Enter fails once that has begun.
  absl::Status Enter();
  void Leave();

  absl::Status Run(const Errand& errand);
  // Makes attempts until one succeeds or there is no remedy.
  absl::Status Attempt(const Errand& errand, Remedies& remedies);
  // Passes on `outcome`, unless the daemon was lost and another runs the call.
  absl::Status FailOver(absl::Status outcome, Errand errand,
                        const Remedies& remedies);
  // OK if the request, which failed with `failure`, is to be made again.
  absl::Status Remedy(absl::Status failure, const Lane& lane, Request& request,
                      Remedies& remedies);

  // These own `call`, and end in Finish.
  void Admit(Deadline deadline, AsyncCall* call);
  void Start(AsyncCall* call);
  void Resolve(AsyncCall* call, absl::Status status);
  // Starts a refused call again later. False if it is not to be.
  bool Defer(AsyncCall* call, const absl::Status& failure);
  void Continue(AsyncCall* call, absl::Status failure);
  void Finish(AsyncCall* call, absl::Status status);
  void Destroy(AsyncCall* call);
  // Runs `task` where it may block.
  void Post(absl::AnyInvocable<void()> task);

  // Null if the lane is broken.
  std::shared_ptr<Lane> WorkingLane() ABSL_LOCKS_EXCLUDED(mutex_);
  // Connects again if it is.
  absl::StatusOr<std::shared_ptr<Lane>> GetLane(Deadline deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<std::shared_ptr<Lane>> Connect(Deadline deadline);

  const std::weak_ptr<Fleet> fleet_;
  const Endpoint endpoint_;
  const std::shared_ptr<const Settings> settings_;
  const ConnectOptions& options_;
  const std::shared_ptr<SharedArrays> arrays_;
  std::unique_ptr<GrpcConnection> grpc_;
  std::atomic<Transport> transport_ = Transport::kGrpc;
  // Negative once closed.
  std::atomic<int> in_flight_ = 0;
  std::atomic<bool> retired_ = false;

  Recycler calls_;

  std::timed_mutex connecting_;
  mutable Mutex mutex_;
  std::string instance_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Lane> lane_ ABSL_GUARDED_BY(mutex_);

  std::once_flag workers_made_;
  std::unique_ptr<ThreadPool> workers_;
  std::once_flag timer_made_;
  std::unique_ptr<Timer> timer_;
};

struct Session::Errand {
  Deadline deadline;
  absl::FunctionRef<absl::Status(Request&)> encode;
  absl::FunctionRef<absl::Status(Session&, Request&)> decode;
  GetNeeds needs;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_SESSION_H_
