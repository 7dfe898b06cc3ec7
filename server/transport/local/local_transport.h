#ifndef REMUL_SERVER_TRANSPORT_LOCAL_LOCAL_TRANSPORT_H_
#define REMUL_SERVER_TRANSPORT_LOCAL_LOCAL_TRANSPORT_H_

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <string>
#include <thread>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/service/service.h"
#include "server/transport/descriptors.h"
#include "server/transport/local/connection.h"
#include "server/transport/local/listener.h"

namespace remul::server {

// Serves a Service over a Unix socket, from one thread.
class LocalTransport {
 public:
  static absl::StatusOr<std::unique_ptr<LocalTransport>> Start(
      const std::string& path, mode_t mode, Service& service);

  // Closes the connections, which cancels their calls.
  ~LocalTransport();

  // Soon closes the connections whose token is revoked. Thread-safe.
  void DropRevoked();
  // What probes are told. Thread-safe.
  void SetStalled(bool stalled) { stalled_ = stalled; }

  // Asks the server at `path` whether it is serving.
  static absl::Status Probe(const std::string& path,
                            std::chrono::milliseconds timeout);

 private:
  LocalTransport(std::unique_ptr<Listener> listener, Service& service);

  bool Watch(int fd);
  void Serve();
  // Gives each polled ring a turn, and stops polling those that have been
  // quiet for `patience`. Tells whether any had a packet.
  bool ReadRings(Time now, Clock::duration patience);
  void Accept();
  void Close(int fd);
  void CloseRevoked();

  const std::unique_ptr<Listener> listener_;
  Service& service_;
  const std::shared_ptr<const UniqueFd> epoll_;
  // Becomes readable to end the thread.
  const UniqueFd stop_;
  // Becomes readable when tokens have been revoked.
  const UniqueFd revoked_;
  SocketAcceptor sockets_;
  std::atomic<bool> stalled_ = false;
  // By descriptor.
  absl::flat_hash_map<int, std::shared_ptr<Connection>> connections_;
  // The descriptors of those without a hello, by id, and so oldest first.
  absl::btree_map<uint64_t, int> unauthenticated_;
  // The descriptors of those whose ring is polled, and when each was last
  // heard.
  absl::btree_map<int, Time> polled_;
  std::jthread thread_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_LOCAL_LOCAL_TRANSPORT_H_
