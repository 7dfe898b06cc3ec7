#ifndef REMUL_CLIENT_CPP_TRANSPORT_LOCAL_CONNECTION_H_
#define REMUL_CLIENT_CPP_TRANSPORT_LOCAL_CONNECTION_H_

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "client/cpp/base/threads.h"
#include "client/cpp/request/exchange.h"
#include "client/cpp/transport/local/reply_reader.h"
#include "common/frame.h"
#include "common/ring.h"
#include "common/unique_fd.h"

namespace remul::internal {

// The local lane's socket and rings, with many calls in flight. Thread-safe.
//
// One thread at a time, the leader, reads replies and minds deadlines for all.
// A thread that waits for a reply leads if nobody does, so a lone caller is
// never handed anything. A reader thread leads for calls that nobody waits for.
class LocalConnection {
 public:
  // Unless `instance` is empty, the server must be that one, and only then is
  // it sent the token.
  static absl::StatusOr<std::shared_ptr<LocalConnection>> Open(
      const std::string& path, const std::string& instance,
      const std::string& token, Deadline deadline);

  LocalConnection(UniqueFd socket, Rings rings);
  ~LocalConnection() { Close(); }

  const v1::HelloResponse& hello() const { return hello_; }
  bool broken() const { return broken_; }

  // Sends the descriptor `attached` too, unless that is negative. Past the
  // deadline it cancels the call and waits kGrace for the answer.
  absl::Status Call(Exchange& exchange, int attached = -1);
  // The same, but waits only for room in the window. Calls `done` once.
  void Start(Exchange& exchange, Done done);
  // Sends `message` when there is room, and ignores the answer. Never blocks.
  void Notify(v1::LocalRequest message) ABSL_LOCKS_EXCLUDED(mutex_);

  // See Lane::SetFrozen.
  void SetFrozen(bool frozen) ABSL_LOCKS_EXCLUDED(mutex_);
  // Fails the calls in flight and ends the reader. Not for use in a Done.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Waiter {
    std::condition_variable wake;
    // Written with `mutex_` held, by the leader or the waiter itself.
    bool finished = false;
    absl::Status status;
  };
  // A call that the server has yet to answer.
  struct Pending {
    Exchange* exchange = nullptr;  // Null if the answer is of no interest.
    Waiter* waiter = nullptr;
    Done done;
    Deadline deadline = kNever;
    bool cancelled = false;
  };

  // Sends the call. It always ends in Finish, here if it cannot be sent.
  void Send(Pending call, int attached) ABSL_LOCKS_EXCLUDED(mutex_);
  // Tells whether it has put `frame` in the ring. An empty one is not to go
  // there.
  absl::StatusOr<bool> Admit(uint64_t id, Pending& call, std::string_view frame)
      ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Write(std::string_view frame, int attached, Deadline deadline);
  // Empty if the call is not in flight.
  Pending Remove(uint64_t id) ABSL_LOCKS_EXCLUDED(mutex_);
  void Finish(Pending& call, absl::Status status) ABSL_LOCKS_EXCLUDED(mutex_);
  void SendNotices() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Wakes a thread to lead, if one is needed.
  void FindLeader() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Read() ABSL_LOCKS_EXCLUDED(mutex_);

  // Leads until `enough()`, with `lock` released meanwhile.
  template <typename Enough>
  void Lead(Lock& lock, const Enough& enough)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    leading_ = true;
    lock.unlock();
    quiet_since_ = SteadyClock::now();
    while (!enough()) Step();
    lock.lock();
    leading_ = false;
  }

  // These are the leader's. Step handles one packet, or waits for a moment.
  void Step() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::StatusOr<Frame> Receive(bool ring_only);
  void Dispatch(std::string_view frame) ABSL_LOCKS_EXCLUDED(mutex_);
  void Expire(Deadline now) ABSL_LOCKS_EXCLUDED(mutex_);
  void Break(const absl::Status& why) ABSL_LOCKS_EXCLUDED(mutex_);

  const UniqueFd socket_;
  // Its writer is guarded by `mutex_`, and its reader is the leader's.
  Rings rings_;
  const bool spins_;
  bool naps_ = false;
  v1::HelloResponse hello_;
  std::atomic<uint64_t> next_id_ = 1;
  std::atomic<bool> broken_ = false;
  std::atomic<bool> frozen_ = false;
  // Pending calls without a waiter, and notices. Changed with `mutex_` held.
  std::atomic<int> unattended_ = 0;
  // Changed with `mutex_` held too.
  std::atomic<bool> leading_ = false;

  Mutex mutex_;
  size_t window_ ABSL_GUARDED_BY(mutex_) = 1;
  absl::flat_hash_map<uint64_t, Pending> pending_ ABSL_GUARDED_BY(mutex_);
  std::deque<v1::LocalRequest> notices_ ABSL_GUARDED_BY(mutex_);
  std::vector<Waiter*> followers_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::condition_variable room_;
  std::condition_variable wake_reader_;

  // The leader's.
  Deadline next_expiry_check_;
  Deadline quiet_since_;
  Deadline socket_due_;
  uint32_t looks_ = 0;
  ReplyReader replies_;
  std::array<char, kMaxFrameBytes> buffer_;

  std::jthread reader_;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_LOCAL_CONNECTION_H_
