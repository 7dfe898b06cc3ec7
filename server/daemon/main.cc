

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "common/status_macros.h"
#include "server/daemon/flags.h"
#include "spdlog/sinks/stdout_color_sinks.h"
#include "spdlog/spdlog.h"

namespace remul::server {
namespace {

// Posted by the handler, which may run on any thread: OpenBLAS starts its own
// before main could block a signal.
sem_t stop;

absl::Status Serve(Flags flags) {
  sem_init(&stop, 0, 0);
  for (const int signal : {SIGTERM, SIGINT})
    std::signal(signal, [](int) { sem_post(&stop); });
  std::signal(SIGPIPE, SIG_IGN);

  std::atomic<bool> lost = false;
  flags.server.scheduler.on_device_lost = [&lost](const absl::Status& status) {
    spdlog::critical("{}", std::string(status.message()));
    lost = true;
    sem_post(&stop);
  };
  REMUL_ASSIGN_OR_RETURN(Devices devices,
                         OpenDevices(flags.devices, flags.cuda));
  for (size_t i = 0; i < devices.size(); ++i) {
    spdlog::info("device {}: {}, {}", i, devices[i]->traits().name,
                 devices[i]->traits().library);
  }
  REMUL_ASSIGN_OR_RETURN(auto server,
                         Server::Start(std::move(devices), flags.server));
  spdlog::info("local lane: {}", server->socket_path());
  std::cout << "listening on " << server->address() << std::endl;

  while (sem_wait(&stop) != 0) {
  }
  spdlog::info("stopping");
  server.reset();
  return lost ? absl::InternalError(
                    "a device was lost; only a new process can use it again")
              : absl::OkStatus();
}

}  // namespace
}  // namespace remul::server

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  // Some distributions leave this debugging aid on, which slows every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  spdlog::set_default_logger(spdlog::stderr_color_mt("remuld"));
  auto flags = remul::server::ParseFlags(argc, argv);
  if (const int* exit_code = std::get_if<int>(&flags)) return *exit_code;
  const absl::Status status =
      remul::server::Serve(std::get<remul::server::Flags>(std::move(flags)));
  if (status.ok()) return EXIT_SUCCESS;
  spdlog::error("{}", std::string(status.message()));
  return EXIT_FAILURE;
}
