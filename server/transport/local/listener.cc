#include "server/transport/local/listener.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/frame.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

UniqueFd NewSocket() {
  return UniqueFd(
      socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

absl::Status RemoveIfStale(const std::string& path,
                           const sockaddr_un& address) {
  struct stat file {};
  if (lstat(path.c_str(), &file) != 0) return absl::OkStatus();
  if (!S_ISSOCK(file.st_mode)) {
    return absl::AlreadyExistsError(absl::StrCat(
        path, " exists and is not a socket; choose another --socket"));
  }
  const UniqueFd probe = NewSocket();
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address),
              sizeof(address)) == 0 ||
      errno != ECONNREFUSED) {
    return absl::AlreadyExistsError(
        absl::StrCat("another program is listening on ", path,
                     "; stop it, or choose another --socket"));
  }
  unlink(path.c_str());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> DefaultSocketPath(int port) {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  const std::string folder = runtime != nullptr && *runtime != '\0'
                                 ? absl::StrCat(runtime, "/remul")
                                 : absl::StrCat("/tmp/remul-", geteuid());
  mkdir(folder.c_str(), 0700);
  struct stat file {};
  if (lstat(folder.c_str(), &file) != 0 || !S_ISDIR(file.st_mode) ||
      file.st_uid != geteuid() || (file.st_mode & 077) != 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        folder,
        " is not a folder of this user's alone; fix that, or give --socket"));
  }
  return absl::StrCat(folder, "/", port, ".sock");
}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(
    const std::string& path, mode_t mode) {
  REMUL_ASSIGN_OR_RETURN(const sockaddr_un address, SocketAddress(path));
  REMUL_RETURN_IF_ERROR(RemoveIfStale(path, address));
  const std::string failure = "cannot listen on " + path;
  UniqueFd fd = NewSocket();
  if (!fd.valid() || bind(fd.get(), reinterpret_cast<const sockaddr*>(&address),
                          sizeof(address)) != 0) {
    return absl::ErrnoToStatus(errno, failure);
  }
  auto listener = std::make_unique<Listener>(path, std::move(fd));
  // Nobody can connect before the mode is set.
  if (chmod(path.c_str(), mode) != 0 || listen(listener->fd(), SOMAXCONN) != 0)
    return absl::ErrnoToStatus(errno, failure);
  return listener;
}

Listener::~Listener() { unlink(path_.c_str()); }

}  // namespace remul::server
