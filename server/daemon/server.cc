#include "server/daemon/server.h"

#include <arpa/inet.h>

#include <filesystem>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

bool IsLoopback(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1)
    return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  return absl::EqualsIgnoreCase(host, "localhost") || host == "[::1]";
}

absl::StatusOr<std::string> CheckedHost(const ServerOptions& options) {
  const size_t colon = options.listen.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(options.listen.substr(colon + 1), &port) ||
      port > 65535) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--listen is %s; give HOST:PORT, such as 127.0.0.1:7365",
        Quoted(options.listen)));
  }
  std::string host = options.listen.substr(0, colon);
  if (options.insecure || IsLoopback(host)) return host;
  return absl::InvalidArgumentError(
      absl::StrFormat("--listen is %s, where anyone on the network could use "
                      "and read the server; add --insecure to accept that",
                      Quoted(options.listen)));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    Devices devices, const ServerOptions& options) {
  std::unique_ptr<Server> server(new Server(std::move(devices), options.drain));
  REMUL_ASSIGN_OR_RETURN(server->store_,
                         Store::Create(server->devices_, options.limits));
  SchedulerOptions scheduling = options.scheduler;
  if (!options.plan_cache.empty()) {
    REMUL_ASSIGN_OR_RETURN(
        server->plan_file_,
        PlanFile::Open(options.plan_cache, server->devices_));
    scheduling.tuned = server->plan_file_->plans();
  }
  server->scheduler_ = std::make_unique<Scheduler>(*server->store_, scheduling);
  server->service_ =
      std::make_unique<Service>(*server->store_, *server->scheduler_);
  REMUL_RETURN_IF_ERROR(server->Listen(options));
  server->tending_ =
      std::jthread([self = server.get()] { self->TendUntilStopped(); });
  return server;
}

absl::Status Server::Listen(const ServerOptions& options) {
  REMUL_ASSIGN_OR_RETURN(const std::string host, CheckedHost(options));
  REMUL_ASSIGN_OR_RETURN(grpc_,
                         GrpcTransport::Start(options.listen, *service_));
  address_ = absl::StrCat(host, ":", grpc_->port());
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
  return absl::OkStatus();
}

Server::~Server() {
  stopping_.Notify();
  if (grpc_ != nullptr) grpc_->SetServing(false);
  if (scheduler_ != nullptr) scheduler_->Drain(Clock::now() + drain_);
  if (tending_.joinable()) tending_.join();
  if (plan_file_) plan_file_->SaveChanges();
}

void Server::TendUntilStopped() {
  while (!stopping_.WaitForNotificationWithTimeout(absl::Milliseconds(100))) {
    store_->leases.Expire(Clock::now());
    store_->names.Expire(Clock::now());
    if (plan_file_) plan_file_->SaveChanges();
  }
}

}  // namespace remul::server
