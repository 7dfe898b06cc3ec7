#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/resource.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <thread>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "common/status_macros.h"
#include "server/backend/cpu/blas_kernels.h"
#include "server/daemon/check.h"
#include "server/daemon/default_budgets.h"
#include "server/daemon/exit.h"
#include "server/daemon/flags.h"
#include "server/daemon/token_file.h"
#include "spdlog/spdlog.h"

namespace remul::server {
namespace {

// Set and posted by the handlers, which may run on any thread: OpenBLAS starts
// its own before main could block a signal.
sem_t news;
std::atomic<bool> stop = false;
std::atomic<bool> reload = false;
// Posted with `stop`, for the thread that limits how long stopping takes.
sem_t stopping;

// Libraries start threads before there is a log.
std::atomic<bool> logging = false;

void RequestStop() {
  stop = true;
  sem_post(&stopping);
  sem_post(&news);
}

void HandleSignals() {
  sem_init(&news, 0, 0);
  sem_init(&stopping, 0, 0);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) {
    std::signal(signal, [](int which) {
      if (which != SIGHUP) return RequestStop();
      reload = true;
      sem_post(&news);
    });
  }
  std::signal(SIGPIPE, SIG_IGN);
}

// Nothing can interrupt a device, a driver or a read that is stuck.
void LimitStoppingTime(std::chrono::milliseconds drain) {
  static constexpr std::chrono::seconds kGrace(5);
  std::thread([drain] {
    while (!stop) sem_wait(&stopping);
    std::this_thread::sleep_for(drain + kGrace);
    ExitAtOnce(
        "still not stopped well after --drain-ms; a device may be stuck");
  }).detach();
}

void RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void ReloadTokens(const std::string& path, Server& server) {
  const auto tenants = ReadTokenFile(path);
  if (!tenants.ok())
    return spdlog::error("{}; keeping the tokens as they were",
                         std::string(tenants.status().message()));
  server.SetTenants(*tenants);
  spdlog::info("read the tokens again: {} tenants", tenants->size());
}

void ReloadTls(const TlsFiles& files, Server& server, absl::Time& expiry) {
  const absl::StatusOr<CheckedTls> read = ReadTls(files);
  if (!read.ok())
    return spdlog::error("{}; keeping the certificate as it was",
                         std::string(read.status().message()));
  for (const std::string& warning : read->warnings) spdlog::warn("{}", warning);
  if (read->tls) server.SetTls(*read->tls);
  expiry = read->expiry;
  spdlog::info("read the certificate again: valid until {}", FormatUtc(expiry));
}

// `expiry` is that of the certificate in use.
void AnswerSignalsUntilStopped(const Flags& flags, Server& server,
                               absl::Time expiry) {
  const bool has_tls = flags.server.tls.has_value();
  while (!stop) {
    const timespec until = absl::ToTimespec(expiry);
    if (sem_timedwait(&news, &until) != 0 && errno == ETIMEDOUT) {
      spdlog::error(
          "--tls-cert {} expired at {}, so clients cannot connect; renew it "
          "and send SIGHUP",
          flags.tls.certificate, FormatUtc(expiry));
      expiry = absl::InfiniteFuture();
    }
    if (!reload.exchange(false)) continue;
    if (!flags.tokens.empty()) ReloadTokens(flags.tokens, server);
    if (has_tls) ReloadTls(flags.tls, server, expiry);
    if (flags.tokens.empty() && !has_tls)
      spdlog::warn("there is no --tokens file or --tls-cert to read again");
  }
}

// Reads the files that keep callers out into `flags.server`. Gives the time at
// which the certificate expires.
absl::StatusOr<absl::Time> ReadSecurityFiles(Flags& flags) {
  REMUL_ASSIGN_OR_RETURN(CheckedTls read, ReadTls(flags.tls));
  for (const std::string& warning : read.warnings) spdlog::warn("{}", warning);
  flags.server.tls = std::move(read.tls);
  if (!flags.tokens.empty()) {
    REMUL_ASSIGN_OR_RETURN(flags.server.tenants, ReadTokenFile(flags.tokens));
  }
  return read.expiry;
}

absl::Status Serve(Flags flags) {
  HandleSignals();
  LimitStoppingTime(flags.server.drain);
  RaiseDescriptorLimit();
  for (const std::string& warning : flags.warnings) spdlog::warn("{}", warning);
  REMUL_ASSIGN_OR_RETURN(const absl::Time expiry, ReadSecurityFiles(flags));
  flags.server.stop = &stop;
  flags.server.on_call = LogCall;
  std::atomic<bool> lost = false;
  flags.server.scheduler.on_device_lost = [&lost](const absl::Status& status) {
    spdlog::critical("{}", std::string(status.message()));
    lost = true;
    RequestStop();
  };
  REMUL_ASSIGN_OR_RETURN(Devices devices,
                         OpenDevices(flags.devices, flags.cuda));
  for (size_t i = 0; i < devices.size(); ++i) {
    spdlog::info("device {}: {}, {}", i, devices[i]->traits().name,
                 devices[i]->traits().library);
  }
  FitBudgetsToCgroup(devices, flags.server.limits);
  auto started = Server::Start(std::move(devices), flags.server);
  if (!started.ok()) return stop && !lost ? absl::OkStatus() : started.status();
  std::unique_ptr<Server> server = *std::move(started);
  spdlog::info("local lane: {}", server->socket_path());
  std::cout << "listening on " << server->address() << "\n";
  if (server->http() != nullptr)
    std::cout << "metrics on " << server->http()->address().ToString() << "\n";
  std::cout.flush();

  AnswerSignalsUntilStopped(flags, *server, expiry);
  spdlog::info("stopping");
  server.reset();
  return lost ? absl::InternalError(
                    "a device was lost; only a new process can use it again")
              : absl::OkStatus();
}

absl::Status Check(Flags flags) {
  for (const std::string& warning : flags.warnings) spdlog::warn("{}", warning);
  REMUL_RETURN_IF_ERROR(ReadSecurityFiles(flags).status());
  REMUL_ASSIGN_OR_RETURN(const Devices devices,
                         OpenDevices(flags.devices, flags.cuda));
  REMUL_RETURN_IF_ERROR(CheckNoGpuIsLeftOut(flags.devices, devices));
  FitBudgetsToCgroup(devices, flags.server.limits);
  REMUL_RETURN_IF_ERROR(
      CheckHost(devices, flags.server, std::cout << std::unitbuf));
  std::cout << "all is well\n";
  return absl::OkStatus();
}

absl::Status Probe(const Flags& flags) {
  constexpr std::chrono::seconds kPatience(3);
  if (!flags.server.socket.empty())
    return LocalTransport::Probe(flags.server.socket, kPatience);
  REMUL_ASSIGN_OR_RETURN(const Address address,
                         Address::Parse("--listen", flags.server.listen));
  if (flags.tls.certificate.empty())
    return GrpcTransport::Probe(address.ToString(), kPatience);
  // The local lane needs no certificate.
  REMUL_ASSIGN_OR_RETURN(const std::string path,
                         DefaultSocketPath(address.port));
  return LocalTransport::Probe(path, kPatience);
}

int Main(Flags flags) {
  StartLogging(flags.log);
  ExitWhenMemoryRunsOut();
  logging = true;
  const absl::Status status = flags.probe   ? Probe(flags)
                              : flags.check ? Check(std::move(flags))
                                            : Serve(std::move(flags));
  if (!status.ok()) spdlog::error("{}", std::string(status.message()));
  StopLogging();
  // At exit, OpenBLAS would wait for threads that may never get their memory.
  if (absl::IsResourceExhausted(status)) std::_Exit(EXIT_FAILURE);
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace remul::server

// Takes the C library's place, for the libraries too: gRPC overlooks a thread
// that did not start, and calls then wait for it for ever. It is weak so that a
// sanitizer's own may win.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::weak]] int pthread_create(pthread_t* thread,
                                            const pthread_attr_t* attributes,
                                            void* (*run)(void*),
                                            void* argument) noexcept {
  static const auto kCreate = reinterpret_cast<decltype(&pthread_create)>(
      dlsym(RTLD_NEXT, "pthread_create"));
  const int error = kCreate(thread, attributes, run, argument);
  if (error == EAGAIN && remul::server::logging)
    remul::server::ExitAtOnce(
        "cannot start a thread; raise the limit of processes or of memory");
  return error;
}

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  // Some distributions leave this debugging aid on, which slows every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  remul::server::ChooseBlasKernels();
  auto flags = remul::server::ParseFlags(argc, argv);
  if (const int* exit_code = std::get_if<int>(&flags)) return *exit_code;
  return remul::server::Main(std::get<remul::server::Flags>(std::move(flags)));
}
