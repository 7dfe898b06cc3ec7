#ifndef REMUL_SERVER_TRANSPORT_LOCAL_CONNECTION_H_
#define REMUL_SERVER_TRANSPORT_LOCAL_CONNECTION_H_

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/frame.h"
#include "common/ring.h"
#include "server/service/service.h"

namespace remul::server {

// One client of the local lane. The transport's thread reads and dispatches;
// whichever thread ends a call sends its response. Calls keep it alive.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  static constexpr int kWindow = kCallsPerConnection;
  // Packets taken from one client before the others get their turn.
  static constexpr int kPacketsPerTurn = 32;

  // `fd` is in `epoll` for reading, with itself as the event's data. `stalled`,
  // if any, is read only by the transport's thread.
  Connection(UniqueFd fd, std::shared_ptr<const UniqueFd> epoll,
             Service& service, const std::atomic<bool>* stalled = nullptr)
      : fd_(std::move(fd)),
        epoll_(std::move(epoll)),
        service_(service),
        stalled_(stalled),
        caller_{.tenant = Tenant::kServer,
                .connection = service.calls().NewId()} {}

  uint64_t id() const { return caller_.connection; }
  // Whether its hello has been accepted.
  bool authenticated() const { return !lease_.empty(); }
  bool revoked() const { return caller_.revoked(); }
  bool has_rings() const { return rings_.has_value(); }

  // Handles some of the packets that are waiting. False if it is to be closed.
  bool Read(std::span<char> buffer);
  // The same for its ring. Gives how many, or nothing if it is to be closed.
  std::optional<int> ReadRing(int most);
  // If true, its ring need not be read before its socket has an event.
  bool PrepareToSleep() {
    return reading_paused_ || rings_->in().PrepareToSleep();
  }
  // Sends the responses that had found no room.
  void Flush() ABSL_LOCKS_EXCLUDED(mutex_);
  // Cancels its calls and ends its lease.
  void Close() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Call;
  // A response that has found no room, and its call's part of the queue's
  // budget.
  struct Unsent {
    std::string packet;
    Budget::Reservation queued;
  };

  // False if it is to be closed.
  bool Handle(absl::StatusOr<Frame> frame) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Admit(Call& call) ABSL_LOCKS_EXCLUDED(mutex_);
  void Dispatch(std::unique_ptr<Call> call, UniqueFd attached);
  absl::Status Hello(Call& call, const UniqueFd& attached);
  void Answer(Call& call, const absl::Status& status)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Tells epoll what the outbox calls for.
  void Watch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const UniqueFd fd_;
  const std::shared_ptr<const UniqueFd> epoll_;
  Service& service_;
  const std::atomic<bool>* const stalled_;
  // Set by hello, before any call that needs them starts.
  Caller caller_;
  Service::ConnectionSlot slot_;
  std::string lease_;
  // Its writer is guarded by `mutex_`.
  std::optional<Rings> rings_;
  // It has let too many responses pile up to be read from.
  std::atomic<bool> reading_paused_ = false;

  absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Call*> calls_ ABSL_GUARDED_BY(mutex_);
  std::deque<Unsent> outbox_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_LOCAL_CONNECTION_H_
