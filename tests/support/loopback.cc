#include "tests/support/loopback.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>

namespace remul {

absl::StatusOr<std::string> BindToLoopback(const UniqueFd& socket) {
  sockaddr_in own{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(own);
  auto* name = reinterpret_cast<sockaddr*>(&own);
  if (bind(socket.get(), name, size) != 0 ||
      getsockname(socket.get(), name, &size) != 0)
    return absl::ErrnoToStatus(errno, "cannot bind to a free port");
  return "127.0.0.1:" + std::to_string(ntohs(own.sin_port));
}

}  // namespace remul
