#include "server/daemon/server.h"

#include <malloc.h>

#include <filesystem>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/daemon/metrics.h"
#include "spdlog/spdlog.h"

namespace remul::server {
namespace {

absl::StatusOr<Address> CheckedAddress(const ServerOptions& options) {
  REMUL_ASSIGN_OR_RETURN(Address address,
                         Address::Parse("--listen", options.listen));
  const bool secured =
      options.tls &&
      (!options.tenants.empty() || !options.tls->client_authorities.empty());
  if (secured || options.insecure || address.IsLoopback()) return address;
  return absl::InvalidArgumentError(
      absl::StrFormat("--listen is %s, which the network can reach; give "
                      "--tls-cert and --tls-key with --tokens or "
                      "--tls-client-ca, or add --insecure to do without",
                      Quoted(options.listen)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    Devices devices, const ServerOptions& options) {
  REMUL_ASSIGN_OR_RETURN(Address address, CheckedAddress(options));
  std::unique_ptr<Server> server(new Server(std::move(devices), options.drain));
  REMUL_ASSIGN_OR_RETURN(server->store_,
                         Store::Create(server->devices_, options.limits));
  REMUL_ASSIGN_OR_RETURN(std::unique_ptr<DataFolder> folder,
                         OpenDataDir(options.data_dir, *server->store_));
  SchedulerOptions scheduling = options.scheduler;
  if (!options.plan_cache.empty()) {
    REMUL_ASSIGN_OR_RETURN(
        server->plan_file_,
        PlanFile::Open(options.plan_cache, server->devices_));
    scheduling.tuned = server->plan_file_->plans();
  }
  server->scheduler_ = std::make_unique<Scheduler>(*server->store_, scheduling);
  server->service_ = std::make_unique<Service>(
      *server->store_, *server->scheduler_, options.on_call);
  if (!options.tenants.empty())
    server->service_->tenants().Set(options.tenants);
  if (!options.metrics.empty())
    REMUL_RETURN_IF_ERROR(server->ServeMetrics(options.metrics));
  // Before anyone can call, so that no caller finds a name missing.
  for (const PreloadSource& source : options.preload)
    REMUL_RETURN_IF_ERROR(
        Preload(source, *server->service_, *server->store_, options.stop));
  if (folder != nullptr)
    REMUL_RETURN_IF_ERROR(ServeDataDir(options.data_dir, std::move(folder),
                                       *server->store_, *server->scheduler_,
                                       *server->service_, options.stop));
  REMUL_RETURN_IF_ERROR(server->Listen(std::move(address), options));
  server->maintenance_ =
      std::jthread([self = server.get()] { self->MaintainUntilStopped(); });
  server->watching_ =
      std::jthread([self = server.get(), stall = options.stall] {
        self->WatchDevicesUntilStopped(stall);
      });
  return server;
}

absl::Status Server::ServeMetrics(const std::string& where) {
  REMUL_ASSIGN_OR_RETURN(Address address, Address::Parse("--metrics", where));
  REMUL_ASSIGN_OR_RETURN(
      http_, HttpEndpoint::Start(
                 std::move(address),
                 {.metrics =
                      [this] {
                        return RenderMetrics(*store_, *scheduler_, *service_);
                      },
                  .healthy = [this] { return serving_.load(); }}));
  return absl::OkStatus();
}

absl::Status Server::Listen(Address address, const ServerOptions& options) {
  REMUL_ASSIGN_OR_RETURN(
      grpc_, GrpcTransport::Start(address.host, address.port, options.tls,
                                  options.bulk, *service_));
  address.port = grpc_->port();
  address_ = address.ToString();
  if (options.socket.empty()) {
    REMUL_ASSIGN_OR_RETURN(socket_path_, DefaultSocketPath(grpc_->port()));
  } else {
    socket_path_ = std::filesystem::absolute(options.socket);
  }
  service_->SetSocketPath(socket_path_);
  REMUL_ASSIGN_OR_RETURN(
      local_,
      LocalTransport::Start(socket_path_, options.socket_mode, *service_));
  grpc_->SetServing(true);
  serving_ = true;
  return absl::OkStatus();
}

void Server::SetTenants(std::span<const TenantSpec> tenants) {
  service_->tenants().Set(tenants);
  store_->leases.Expire(Clock::now());
  grpc_->DropRevoked();
  local_->DropRevoked();
}

Server::~Server() {
  stopping_.Notify();
  if (watching_.joinable()) watching_.join();
  serving_ = false;
  if (grpc_ != nullptr) grpc_->SetServing(false);
  if (service_ != nullptr) service_->Drain(Clock::now() + drain_);
  if (maintenance_.joinable()) maintenance_.join();
  if (plan_file_) plan_file_->SaveChanges();
}

void Server::WatchDevicesUntilStopped(std::chrono::milliseconds stall) {
  bool suspected = false;
  while (!stopping_.WaitForNotificationWithTimeout(absl::Milliseconds(100))) {
    // It takes two looks, since the whole process may have been paused.
    const bool before = std::exchange(suspected, scheduler_->Stalled(stall));
    const bool healthy = !(before && suspected);
    if (serving_.exchange(healthy) == healthy) continue;
    grpc_->SetServing(healthy);
    local_->SetStalled(!healthy);
    if (healthy) {
      spdlog::info("the device has gone on; health checks pass again");
    } else {
      spdlog::error(
          "a device has finished no step for {} ms (--stall-ms); health checks "
          "fail until it does",
          stall.count());
    }
  }
}

void Server::MaintainUntilStopped() {
  constexpr int kTicksUntilTrim = 20;
  uint64_t last_call = 0;
  int64_t quiet_ticks = 0;
  while (!stopping_.WaitForNotificationWithTimeout(absl::Milliseconds(100))) {
    const uint64_t call = service_->calls().last_id();
    const bool busy =
        std::exchange(last_call, call) != call || scheduler_->Busy();
    quiet_ticks = busy ? 0 : quiet_ticks + 1;
    if (quiet_ticks == kTicksUntilTrim) {
      // What a burst has left behind goes back to the system.
      store_->staging.Trim();
      malloc_trim(0);
    }
    store_->leases.Expire(Clock::now());
    service_->names().Expire(Clock::now());
    if (plan_file_) plan_file_->SaveChanges();
  }
}

}  // namespace remul::server
