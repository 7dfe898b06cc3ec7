#ifndef REMUL_SERVER_SERVICE_TRANSFER_CARRIER_H_
#define REMUL_SERVER_SERVICE_TRANSFER_CARRIER_H_

#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "remul/v1/transfer.pb.h"
#include "server/core/caller.h"
#include "server/store/pinner.h"

namespace remul::server {

// Wakes one thread. Thread-safe.
class Wakeup {
 public:
  void Notify() ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    due_ = true;
  }
  // Returns at once if it has been notified since the last wait.
  void Wait(absl::Duration most) ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&due_), most);
    due_ = false;
  }

 private:
  absl::Mutex mutex_;
  bool due_ ABSL_GUARDED_BY(mutex_) = false;
};

// One carrier of a streamed call (see transfer.proto), as it stands between the
// call, which queues frames, and a transport, which moves their bytes.
// Thread-safe.
class Carrier {
 public:
  enum class Direction : uint8_t { kUp, kDown };
  enum class State : uint8_t { kOpen, kFinished, kBroken };

  // The bytes of a frame, and of any pieces that follow it.
  using Outgoing = std::vector<HostMemory>;

  // `progress` hears when a frame's bytes have moved, or the state has changed.
  Carrier(Direction direction, const Caller& caller,
          std::shared_ptr<Wakeup> progress)
      : direction_(direction),
        tenant_(caller.tenant),
        credential_(caller.credential),
        progress_(std::move(progress)) {}

  // Whose call it serves.
  Caller owner() const {
    return {.tenant = tenant_, .credential = credential_};
  }
  State state() const ABSL_LOCKS_EXCLUDED(mutex_);
  // Either side may, unless it has finished.
  void Break() ABSL_LOCKS_EXCLUDED(mutex_, wake_mutex_);

  // For the call.

  // `memory` has each piece's bytes, or room for them. Gives the value that
  // frames_moved() has once they have moved. An empty frame is the last.
  int64_t Push(const v1::Frame& frame, std::vector<HostMemory> memory)
      ABSL_LOCKS_EXCLUDED(mutex_, wake_mutex_);
  int64_t frames_moved() const ABSL_LOCKS_EXCLUDED(mutex_);
  // It changes whenever a transport has moved a byte.
  int64_t activity() const ABSL_LOCKS_EXCLUDED(mutex_);

  // For the transport.

  // False unless it is open and no transport has had it. `wake` is called, on
  // any thread, when there is more to send or the carrier breaks.
  bool Attach(std::function<void()> wake)
      ABSL_LOCKS_EXCLUDED(mutex_, wake_mutex_);
  // Breaks it unless it has finished. `wake` is not running afterwards.
  void Detach() ABSL_LOCKS_EXCLUDED(mutex_, wake_mutex_);
  // The next frame, or nothing. The one before it has been Sent.
  Outgoing TakeOutgoing() ABSL_LOCKS_EXCLUDED(mutex_);
  // Some of that frame has been sent, or all of it.
  void Sent(bool all) ABSL_LOCKS_EXCLUDED(mutex_);
  // Where the caller's next bytes go. Empty if none are due.
  HostMemory Expected() const ABSL_LOCKS_EXCLUDED(mutex_);
  // The first `bytes` of Expected() have arrived.
  void Received(int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  // Whether the caller has sent all that it will be asked for.
  bool HasAllInput() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Incoming {
    HostMemory memory;
    bool ends_frame;
  };

  void FinishIfDone() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Wake() ABSL_LOCKS_EXCLUDED(mutex_, wake_mutex_);

  const Direction direction_;
  const Tenant tenant_;
  const Credential* const credential_;
  const std::shared_ptr<Wakeup> progress_;

  absl::Mutex wake_mutex_;
  std::function<void()> wake_ ABSL_GUARDED_BY(wake_mutex_);

  mutable absl::Mutex mutex_ ABSL_ACQUIRED_AFTER(wake_mutex_);
  State state_ ABSL_GUARDED_BY(mutex_) = State::kOpen;
  bool attached_ ABSL_GUARDED_BY(mutex_) = false;
  // The last frame has been pushed.
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<Outgoing> outgoing_ ABSL_GUARDED_BY(mutex_);
  std::deque<Incoming> incoming_ ABSL_GUARDED_BY(mutex_);
  int64_t pushed_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t sent_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t received_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t activity_ ABSL_GUARDED_BY(mutex_) = 0;
};

using Carriers = std::vector<std::shared_ptr<Carrier>>;

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_TRANSFER_CARRIER_H_
