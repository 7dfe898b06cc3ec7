#ifndef REMUL_SERVER_TRANSPORT_BULK_CONNECTION_H_
#define REMUL_SERVER_TRANSPORT_BULK_CONNECTION_H_

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/unique_fd.h"
#include "server/service/service.h"

namespace remul::server {

// The server's end of a bulk connection, which serves one carrier after
// another; see transfer.proto. It is used by one thread, and never blocks.
class BulkConnection {
 public:
  enum class Next : uint8_t {
    // Until the socket is ready, or it is woken.
    kWait,
    // It has had its turn, and has more to do.
    kServeAgain,
    kClose,
  };

  // Whether it may count against that caller's tenant.
  using Admit = std::function<bool(Caller)>;

  // `socket` does not block. `wake` is called on any thread.
  BulkConnection(UniqueFd socket, Service& service, Admit admit,
                 std::function<void()> wake);
  // Breaks its carrier, and the connection.
  ~BulkConnection();

  Next Serve();
  // Whether its carrier is broken, or it has gone without one for too long.
  bool HasExpired(Time now) const;

 private:
  // These give the bytes that they moved, or nothing if it is to be closed.
  std::optional<int64_t> Send();
  std::optional<int64_t> Receive();
  // Takes the preface or a ticket. False if it is neither.
  bool TakeWord();

  const UniqueFd socket_;
  Service& service_;
  const Admit admit_;
  const std::function<void()> wake_;
  bool greeted_ = false;
  // That of its first ticket.
  std::optional<Tenant> tenant_;
  std::shared_ptr<Carrier> carrier_;
  Time idle_since_ = Clock::now();
  // What has arrived of the preface or a ticket.
  std::string word_;
  // What is left to send of the greeting or a frame.
  std::deque<HostMemory> sending_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_BULK_CONNECTION_H_
