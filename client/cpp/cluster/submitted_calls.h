#ifndef REMUL_CLIENT_CPP_CLUSTER_SUBMITTED_CALLS_H_
#define REMUL_CLIENT_CPP_CLUSTER_SUBMITTED_CALLS_H_

#include <condition_variable>
#include <cstddef>
#include <utility>
#include <vector>

#include "client/cpp/cluster/endpoints.h"

namespace remul::internal {

class SubmittedCalls;

// A call that nobody waits for.
class SubmittedCall : public PendingCall {
 public:
  using PendingCall::PendingCall;

  // Comes last, once.
  virtual void Finish(absl::Status status) = 0;

 private:
  friend class SubmittedCalls;

  void OnAnswer(absl::Status status) final;

  SubmittedCalls* owner_ = nullptr;
  Daemon* daemon_ = nullptr;
};

// Owns a cluster's submitted calls. One that is a brief exchange takes no
// thread; any other goes on as a blocking call of a worker. Thread-safe.
class SubmittedCalls {
 public:
  explicit SubmittedCalls(Cluster& cluster) : cluster_(cluster) {}
  ~SubmittedCalls();

  // Makes a SubmittedCall of the type `Kind`, and starts it.
  template <typename Kind, typename... Arguments>
  void Submit(Arguments&&... arguments) {
    static_assert(sizeof(Kind) <= kCallBytes);
    if (process_.forked()) {
      Kind call(std::forward<Arguments>(arguments)...);
      return static_cast<SubmittedCall&>(call).Finish(process_.Check());
    }
    Admit(new (Allocate()) Kind(std::forward<Arguments>(arguments)...));
  }

  // True in the callback of one of them.
  bool IsInCallback() const;
  // Waits until all have finished.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  friend class SubmittedCall;

  static constexpr size_t kCallBytes = 8192;

  void* Allocate() ABSL_LOCKS_EXCLUDED(mutex_);
  // These own `call`, and end in Finish.
  void Admit(SubmittedCall* call);
  void Start(SubmittedCall* call);
  void Continue(SubmittedCall* call);
  // Has a thread of `queue` take `step` at `time`, unless the call's deadline
  // passes while it waits its turn.
  using Step = void (SubmittedCalls::*)(SubmittedCall*);
  void Enqueue(TaskQueue& queue, Step step, SubmittedCall* call,
               Deadline time = {});
  void Finish(SubmittedCall* call, absl::Status status)
      ABSL_LOCKS_EXCLUDED(mutex_);

  const Process process_;
  Cluster& cluster_;
  Mutex mutex_;
  std::condition_variable finished_;
  int unfinished_ ABSL_GUARDED_BY(mutex_) = 0;
  // One thread makes a call and another ends it, which is malloc's slowest
  // case.
  std::vector<void*> spare_ ABSL_GUARDED_BY(mutex_);
  // As many calls may be copying or streaming large arrays at once.
  TaskQueue workers_{8};
  // Starts calls for threads that may not wait for room on a connection.
  TaskQueue starter_{1};
  TaskQueue timer_{1};
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_CLUSTER_SUBMITTED_CALLS_H_
