#ifndef REMUL_SERVER_DAEMON_SERVER_H_
#define REMUL_SERVER_DAEMON_SERVER_H_

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "server/daemon/data_dir.h"
#include "server/daemon/devices.h"
#include "server/daemon/http_endpoint.h"
#include "server/daemon/plan_file.h"
#include "server/daemon/preload.h"
#include "server/scheduler/scheduler.h"
#include "server/service/service.h"
#include "server/store/store.h"
#include "server/transport/grpc/grpc_transport.h"
#include "server/transport/local/local_transport.h"

namespace remul::server {

struct ServerOptions {
  // HOST:PORT.
  std::string listen = "127.0.0.1:7365";
  // Allows a host other than loopback without TLS and authentication.
  bool insecure = false;
  std::optional<Tls> tls;
  // Whether it takes bulk connections, unless it has TLS.
  bool bulk = true;
  // With none, callers need no token.
  std::vector<TenantSpec> tenants;
  // Empty is a path that is private to the user and differs by port.
  std::string socket;
  mode_t socket_mode = 0600;
  Limits limits;
  SchedulerOptions scheduler;
  // Empty keeps the results of tuning in memory alone.
  std::string plan_cache;
  // How long accepted work may go on once the server is stopping.
  std::chrono::milliseconds drain = std::chrono::seconds(20);
  // How long a device may finish no step before health checks fail.
  std::chrono::milliseconds stall = std::chrono::seconds(10);
  // HOST:PORT for /metrics and /healthz, or empty.
  std::string metrics;
  std::vector<PreloadSource> preload;
  DataDirOptions data_dir;
  // Once it is set, loading gives up.
  const std::atomic<bool>* stop = nullptr;
  CallLog::Observer on_call;
};

// All the layers, wired together and serving.
class Server {
 public:
  // `devices` are one or more, of one kind. Returns once it is serving.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      Devices devices, const ServerOptions& options);

  // SerialQueues unhealthy, refuses new work, answers what it had accepted, and
  // stops.
  ~Server();

  // With the port that it got.
  const std::string& address() const { return address_; }
  const std::string& socket_path() const { return socket_path_; }
  // Null without metrics.
  const HttpEndpoint* http() const { return http_.get(); }

  // Replaces the tenants of a server that has some, and ends what the tokens
  // that are gone had.
  void SetTenants(std::span<const TenantSpec> tenants);
  // As GrpcTransport::SetTls.
  void SetTls(const Tls& tls) { grpc_->SetTls(tls); }

 private:
  Server(Devices devices, std::chrono::milliseconds drain)
      : devices_(std::move(devices)), drain_(drain) {}

  absl::Status ServeMetrics(const std::string& where);
  absl::Status Listen(Address address, const ServerOptions& options);
  void MaintainUntilStopped();
  void WatchDevicesUntilStopped(std::chrono::milliseconds stall);

  const Devices devices_;
  const std::chrono::milliseconds drain_;
  std::string address_;
  std::string socket_path_;
  std::optional<PlanFile> plan_file_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<Scheduler> scheduler_;
  std::unique_ptr<Service> service_;
  std::atomic<bool> serving_ = false;
  std::unique_ptr<HttpEndpoint> http_;
  std::unique_ptr<GrpcTransport> grpc_;
  std::unique_ptr<LocalTransport> local_;
  absl::Notification stopping_;
  std::jthread maintenance_;
  // Apart, since maintenance may wait for a device.
  std::jthread watching_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_SERVER_H_
