#ifndef REMUL_SERVER_TRANSPORT_GRPC_ACCEPTOR_H_
#define REMUL_SERVER_TRANSPORT_GRPC_ACCEPTOR_H_

#include <sys/epoll.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/unique_fd.h"
#include "server/service/service.h"
#include "server/transport/bulk/bulk_server.h"
#include "server/transport/descriptors.h"

namespace remul::server {

// Accepts TCP connections on gRPC's behalf, so that they can be counted: gRPC
// itself tells neither when one opens nor when it closes. Thread-safe.
class Acceptor {
 public:
  // Takes a new connection's descriptor.
  using Handler = std::function<void(int listener, int connection)>;

  // Listens on every address of `host`. Port 0 picks a free one.
  static absl::StatusOr<std::unique_ptr<Acceptor>> Listen(
      const std::string& host, int port, Service& service);
  ~Acceptor() { Stop(); }

  int port() const { return port_; }
  // With `bulk`, which outlives the accepting, a connection goes to that or to
  // `handler` by its first byte.
  void Start(Handler handler, BulkServer* bulk);
  void Stop();
  // Breaks every connection, whatever it has left to send.
  void HangUp() ABSL_LOCKS_EXCLUDED(mutex_);

  // Sets the caller's connection from gRPC's name for its peer. A connection's
  // first call makes it count against that caller's tenant.
  absl::Status Admit(const std::string& peer, absl::string_view user_agent,
                     Caller& caller) ABSL_LOCKS_EXCLUDED(mutex_);
  // Stops counting the connections whose token is revoked.
  void DropRevoked() ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Connection {
    // A copy of the descriptor that was handed on, which shows when the
    // connection ends.
    UniqueFd fd;
    std::string peer;
    std::optional<Service::ConnectionSlot> slot;
    const Credential* credential = nullptr;
    // The listener that it came by, until it has been handed on.
    std::optional<int> listener;
  };

  explicit Acceptor(Service& service);

  bool Watch(int fd, uint32_t events, uint64_t key,
             int operation = EPOLL_CTL_ADD);
  void Serve();
  void Accept(int listener) ABSL_LOCKS_EXCLUDED(mutex_);
  // Hands a new connection on. For any other, the event is its end.
  void OnEvent(uint64_t id) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Admit(uint64_t id, absl::string_view user_agent, Caller& caller)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Also breaks it, in case gRPC is still trying to write to it.
  void Remove(uint64_t id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Service& service_;
  const UniqueFd epoll_;
  // Becomes readable to end the thread.
  const UniqueFd stop_;
  std::vector<UniqueFd> listeners_;
  int port_ = 0;
  SocketAcceptor sockets_;
  Handler handler_;
  BulkServer* bulk_ = nullptr;

  absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Connection> connections_
      ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, uint64_t> by_peer_ ABSL_GUARDED_BY(mutex_);
  // Those without a slot, oldest first.
  absl::btree_set<uint64_t> unauthenticated_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_GRPC_ACCEPTOR_H_
