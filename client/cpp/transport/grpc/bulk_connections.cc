#include "client/cpp/transport/grpc/bulk_connections.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cerrno>
#include <memory>

#include "common/bulk.h"

namespace remul::internal {
namespace {

// What does not answer by then is not the daemon.
constexpr std::chrono::seconds kGreetingTime{2};
constexpr std::chrono::minutes kPause{10};
constexpr std::chrono::seconds kIdleTime{30};
constexpr size_t kMostIdle = 128;

bool Await(const UniqueFd& socket, int16_t events, Deadline deadline) {
  pollfd watched{socket.get(), events, 0};
  while (!HasPassed(deadline)) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(
        deadline - SteadyClock::now());
    if (poll(&watched, 1, std::max(static_cast<int>(left.count()), 0)) > 0)
      return true;
  }
  return false;
}

UniqueFd Greet(const addrinfo& address, const std::string& instance,
               Deadline deadline) {
  UniqueFd fd(
      socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const auto set = [&](int level, int option, int value) {
    setsockopt(fd.get(), level, option, &value, sizeof(value));
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // A host that has vanished is noticed after 50 s, as by gRPC's pings.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 5);
  set(IPPROTO_TCP, TCP_KEEPCNT, 4);
  if ((connect(fd.get(), address.ai_addr, address.ai_addrlen) != 0 &&
       errno != EINPROGRESS) ||
      !Await(fd, POLLOUT, deadline) ||
      !SendAll(fd, std::as_bytes(std::span(kBulkPreface))))
    return {};
  for (const char expected : instance) {
    std::byte given{};
    if (!Await(fd, POLLIN, deadline) || !ReceiveAll(fd, {&given, 1}) ||
        given != static_cast<std::byte>(expected))
      return {};
  }
  int without_waiting = 0;
  if (ioctl(fd.get(), FIONBIO, &without_waiting) != 0) return {};
  return fd;
}

}  // namespace

bool SendAll(const UniqueFd& socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return true;
}

bool ReceiveAll(const UniqueFd& socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        recv(socket.get(), bytes.data(), bytes.size(), MSG_WAITALL);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return true;
}

UniqueFd BulkConnections::Take() {
  const Lock lock(mutex_);
  if (idle_.empty()) return {};
  UniqueFd socket = std::move(idle_.back().second);
  idle_.pop_back();
  return socket;
}

UniqueFd BulkConnections::Connect(const std::string& instance,
                                  Deadline deadline) {
  if (!HasPassed(paused_until_)) return {};
  const Endpoint target{endpoint_.target};
  const std::string port = target.given.substr(target.given.rfind(':') + 1);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(target.host().c_str(), port.c_str(), &hints, &first) == 0) {
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first,
                                                               freeaddrinfo);
    for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
      UniqueFd socket = Greet(*each, instance, Sooner(kGreetingTime, deadline));
      if (socket.valid()) return socket;
    }
  }
  if (!HasPassed(deadline)) paused_until_ = Sooner(kPause);
  return {};
}

void BulkConnections::Keep(UniqueFd socket) {
  const Lock lock(mutex_);
  idle_.emplace_back(SteadyClock::now(), std::move(socket));
  if (idle_.size() > kMostIdle) idle_.pop_front();
}

void BulkConnections::Age() {
  const Lock lock(mutex_);
  while (!idle_.empty() && HasPassed(idle_.front().first + kIdleTime))
    idle_.pop_front();
}

void BulkConnections::Reset() {
  const Lock lock(mutex_);
  idle_.clear();
  paused_until_ = Deadline();
}

}  // namespace remul::internal
