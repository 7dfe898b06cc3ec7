// The order in which a server's parts end.

#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <thread>

#include "gtest/gtest.h"
#include "server/daemon/server.h"
#include "tests/integration/wire_client.h"

namespace remul::server {
namespace {

sem_t paused;

// Stops a server while the thread that serves Execute is held up, as on a busy
// machine, so that it takes its last events late.
void StopWithALateExecuteThread() {
  std::atomic<pthread_t> thread;
  ServerOptions options{.listen = "127.0.0.1:0"};
  options.limits.device_bytes = 64 * kMiB;
  options.on_call = [&](const auto&... /*call*/) { thread = pthread_self(); };
  auto server = Server::Start(OpenDevices("cpu", {}).value(), options).value();
  // That thread itself refuses a request without ops.
  if (!absl::IsInvalidArgument(
          GrpcWire(server->address()).Execute("").status()))
    std::abort();
  // An open connection would make the server wait for the thread.
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  pthread_kill(thread, SIGUSR1);
  while (sem_wait(&paused) != 0) {
  }
}

TEST(ShutdownDeathTest, TheGrpcServerOutlivesTheLastEventsOfExecute) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [] {
    // Freed memory is overwritten, so that a use of it crashes.
    mallopt(M_PERTURB, 0xa5);
    sem_init(&paused, 0, 0);
    std::signal(SIGUSR1, [](int /*signal*/) {
      sem_post(&paused);
      const timespec pause{.tv_nsec = 700'000'000};
      nanosleep(&pause, nullptr);
    });
    for (int round = 0; round < 2; ++round) StopWithALateExecuteThread();
    std::_Exit(0);
  };
  EXPECT_EXIT(run(), ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace remul::server
