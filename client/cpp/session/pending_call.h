#ifndef REMUL_CLIENT_CPP_SESSION_PENDING_CALL_H_
#define REMUL_CLIENT_CPP_SESSION_PENDING_CALL_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/status.h"
#include "client/cpp/base/backoff.h"
#include "client/cpp/request/request.h"
#include "client/cpp/transport/lane.h"

namespace remul::internal {

class Session;

// What may help a call whose last attempt has failed.
enum class RetryAction : uint8_t {
  kNone,
  kWait,       // The server was full.
  kReconnect,  // The server was lost.
  kRefresh,  // A name that it follows may hold another shape or signature now.
};

// True while this thread ends a submitted call. It may be the one that reads
// replies, so it must not wait for any.
inline thread_local bool in_callback = false;

// A call, from its first attempt to its last.
class PendingCall : public Call {
 public:
  explicit PendingCall(Deadline deadline) : deadline_(deadline) {}

  // Makes one attempt, and waits for it.
  virtual absl::Status Send(Lane& lane, Request& request) {
    return lane.Run(request);
  }
  // Takes the results of the attempt that has succeeded.
  virtual void Decode(Session& session, Request& request) = 0;
  // Ends an attempt that Session::Start began.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): overriders keep it.
  virtual void OnAnswer(absl::Status /*status*/) {}

  Deadline deadline() const { return deadline_; }
  RetryAction retry_action() const { return action_; }
  // For kWait.
  Deadline retry_time() const { return retry_time_; }
  // True if a lost attempt may have changed a name or the caller's memory.
  bool left_trace() const { return left_trace_; }

  // Forgets the attempts so far, for another session to start afresh.
  void Restart() {
    request_.reset();
    snapshots_.clear();
    action_ = RetryAction::kNone;
    reconnected_ = false;
  }

 private:
  friend class Session;

  const Deadline deadline_;
  Backoff backoff_;
  Snapshots snapshots_;
  int program_changes_ = 0;
  bool reconnected_ = false;
  bool left_trace_ = false;

  // The last attempt.
  RetryAction action_ = RetryAction::kNone;
  Deadline retry_time_;
  absl::Status failure_;
  std::shared_ptr<Lane> lane_;
  std::optional<Request> request_;
};

// A call that has no host array, and is one message.
class MessageCall final : public PendingCall {
 public:
  using PendingCall::PendingCall;

  absl::Status Encode(Request& request) const override {
    request.message() = message;
    return absl::OkStatus();
  }
  void Decode(Session& /*session*/, Request& request) override {
    response = request.response();
  }

  v1::LocalRequest message;
  v1::LocalResponse response;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_SESSION_PENDING_CALL_H_
