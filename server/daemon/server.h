#ifndef REMUL_SERVER_DAEMON_SERVER_H_
#define REMUL_SERVER_DAEMON_SERVER_H_

#include <sys/types.h>

#include <chrono>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "server/daemon/devices.h"
#include "server/daemon/plan_file.h"
#include "server/scheduler/scheduler.h"
#include "server/service/service.h"
#include "server/store/store.h"
#include "server/transport/grpc/grpc_transport.h"
#include "server/transport/local/local_transport.h"

namespace remul::server {

struct ServerOptions {
  // HOST:PORT.
  std::string listen = "127.0.0.1:7365";
  // Allows a host other than loopback.
  bool insecure = false;
  // Empty is a path that is private to the user and differs by port.
  std::string socket;
  mode_t socket_mode = 0600;
  Limits limits;
  SchedulerOptions scheduler;
  // Empty keeps the results of tuning in memory alone.
  std::string plan_cache;
  // How long accepted work may go on once the server is stopping.
  std::chrono::milliseconds drain = std::chrono::seconds(20);
};

// All the layers, wired together and serving.
class Server {
 public:
  // `devices` are one or more, of one kind.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      Devices devices, const ServerOptions& options);

  // Turns unhealthy, refuses new work, answers what it had accepted, and stops.
  ~Server();

  // With the port that it got.
  const std::string& address() const { return address_; }
  const std::string& socket_path() const { return socket_path_; }

 private:
  Server(Devices devices, std::chrono::milliseconds drain)
      : devices_(std::move(devices)), drain_(drain) {}

  absl::Status Listen(const ServerOptions& options);
  void TendUntilStopped();

  const Devices devices_;
  const std::chrono::milliseconds drain_;
  std::string address_;
  std::string socket_path_;
  std::optional<PlanFile> plan_file_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<Scheduler> scheduler_;
  std::unique_ptr<Service> service_;
  std::unique_ptr<GrpcTransport> grpc_;
  std::unique_ptr<LocalTransport> local_;
  absl::Notification stopping_;
  std::jthread tending_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_SERVER_H_
