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
#include "client/cpp/grpc_connection.h"
#include "client/cpp/lane.h"
#include "client/cpp/mutex.h"
#include "client/cpp/recycler.h"
#include "client/cpp/request.h"
#include "common/thread_pool.h"
#include "remul/client.h"

namespace remul::internal {

class SharedArrays;

// A call that nobody waits for.
class AsyncCall {
 public:
  virtual ~AsyncCall() = default;

  // As for Session::Call.
  virtual absl::Status Encode(Request& request) = 0;
  virtual absl::Status Decode(Request& request) = 0;
  // Comes last, once.
  virtual void Finish(absl::Status status) = 0;

 private:
  friend class Session;

  Deadline deadline_;
  // The first attempt.
  std::shared_ptr<Lane> lane_;
  std::optional<Request> request_;
};

// All of a Client but its argument lists: it chooses the lane, connects again
// and repeats what may be repeated. Its tensors keep it in memory after it has
// been closed. Thread-safe.
class Session : public std::enable_shared_from_this<Session> {
 public:
  static absl::StatusOr<std::shared_ptr<Session>> Open(std::string address,
                                                       ConnectOptions options);
  Session(std::string address, ConnectOptions options);

  // Waits until no call is in flight, then ends the connections and threads.
  void Close();

  Transport transport() const { return transport_; }

  // `encode(request)` fills a new request for each attempt. Once one succeeds,
  // `decode(request)` gives the result, a Status or a StatusOr.
  template <typename Encode, typename Decode>
  auto Call(Deadline deadline, const Encode& encode, const Decode& decode) {
    using Result = std::invoke_result_t<Decode, Request&>;
    std::optional<Result> result;
    absl::Status status = Run(deadline, encode, [&](Request& request) {
      result.emplace(decode(request));
      return absl::OkStatus();
    });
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
  using Stage = absl::FunctionRef<absl::Status(Request&)>;
  // Each remedy is tried once in a call.
  struct Remedies {
    bool reconnected = false;
    Snapshots snapshots;
  };

  // Count the calls in flight, for Close. Enter fails once that has begun.
  absl::Status Enter();
  void Leave();

  absl::Status Run(Deadline deadline, Stage encode, Stage decode);
  // Makes attempts until one succeeds or there is no remedy.
  absl::Status Attempt(Deadline deadline, Stage encode, Stage decode,
                       Remedies& remedies);
  // OK if the request, which failed with `failure`, is to be made again.
  absl::Status Remedy(absl::Status failure, const Lane& lane, Request& request,
                      Remedies& remedies);

  // These own `call`, and end in Finish.
  void Admit(Deadline deadline, AsyncCall* call);
  void Start(AsyncCall* call);
  void Resolve(AsyncCall* call, absl::Status status);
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

  const ConnectOptions options_;
  const std::shared_ptr<SharedArrays> arrays_;
  std::unique_ptr<GrpcConnection> grpc_;
  std::atomic<Transport> transport_ = Transport::kGrpc;
  // Negative once closed.
  std::atomic<int> in_flight_ = 0;

  Recycler calls_;

  std::timed_mutex connecting_;
  Mutex mutex_;
  std::shared_ptr<Lane> lane_ ABSL_GUARDED_BY(mutex_);

  std::once_flag workers_made_;
  std::unique_ptr<ThreadPool> workers_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_SESSION_H_
