#include "server/transport/descriptors.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <thread>
#include <vector>

namespace remul::server {
namespace {

constexpr int kKeptFree = 16;

UniqueFd AnyDescriptor() { return UniqueFd(eventfd(0, EFD_CLOEXEC)); }

bool CanOpen(int count) {
  std::vector<UniqueFd> opened;
  while (std::ssize(opened) < count) {
    if (!opened.emplace_back(AnyDescriptor()).valid()) return false;
  }
  return true;
}

}  // namespace

absl::Status OutOfDescriptors() {
  return absl::ResourceExhaustedError(
      "the server has run out of file descriptors; close connections to it, or "
      "raise its ulimit -n");
}

absl::Status CheckDescriptorsRemain() {
  return CanOpen(kKeptFree) ? absl::OkStatus() : OutOfDescriptors();
}

bool DescriptorsAreScarce() { return !CanOpen(kKeptFree / 2); }

SocketAcceptor::SocketAcceptor() : spare_(AnyDescriptor()) {}

UniqueFd SocketAcceptor::Accept(int listener) {
  const auto accept = [listener] {
    return UniqueFd(
        accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  };
  UniqueFd fd = accept();
  if (fd.valid() || (errno != EMFILE && errno != ENFILE)) return fd;
  spare_ = UniqueFd();
  // Another thread may take the spare one first. The listener then stays
  // readable, which must not keep a core busy.
  if (!accept().valid())
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  spare_ = AnyDescriptor();
  return fd;
}

}  // namespace remul::server
