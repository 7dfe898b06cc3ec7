#include "server/daemon/exit.h"

#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>

#include "server/daemon/logging.h"

namespace remul::server {

void ExitAtOnce(const char* reason) noexcept {
  std::signal(SIGALRM, [](int /*signal*/) { std::_Exit(EXIT_FAILURE); });
  alarm(1);
  LogFatal(reason);
  std::_Exit(EXIT_FAILURE);
}

void ExitWhenMemoryRunsOut() {
  static const std::terminate_handler kUsual = std::get_terminate();
  std::set_terminate([] {
    try {
      if (const std::exception_ptr thrown = std::current_exception())
        std::rethrow_exception(thrown);
    } catch (const std::bad_alloc&) {
      ExitAtOnce(
          "out of memory; raise ulimit -v, or lower --device-memory, "
          "--pinned-memory and --queue-memory");
    } catch (...) {  // NOLINT(bugprone-empty-catch): it is reported below.
    }
    kUsual();
  });
}

}  // namespace remul::server
