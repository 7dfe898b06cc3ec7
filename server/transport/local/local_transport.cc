#include "server/transport/local/local_transport.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>
#include <vector>

#include "common/status_macros.h"

namespace remul::server {

absl::StatusOr<std::unique_ptr<LocalTransport>> LocalTransport::Start(
    const std::string& path, mode_t mode, Service& service) {
  REMUL_ASSIGN_OR_RETURN(auto listener, Listener::Open(path, mode));
  std::unique_ptr<LocalTransport> transport(
      new LocalTransport(std::move(listener), service));
  if (!transport->Watch(transport->listener_->fd()) ||
      !transport->Watch(transport->stop_.get())) {
    return absl::ErrnoToStatus(errno, "cannot watch the local socket");
  }
  transport->thread_ =
      std::jthread([self = transport.get()] { self->Serve(); });
  return transport;
}

LocalTransport::LocalTransport(std::unique_ptr<Listener> listener,
                               Service& service)
    : listener_(std::move(listener)),
      service_(service),
      epoll_(std::make_shared<UniqueFd>(epoll_create1(EPOLL_CLOEXEC))),
      stop_(eventfd(0, EFD_CLOEXEC)),
      spare_(eventfd(0, EFD_CLOEXEC)) {}

LocalTransport::~LocalTransport() { eventfd_write(stop_.get(), 1); }

bool LocalTransport::Watch(int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  return epoll_ctl(epoll_->get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void LocalTransport::Serve() {
  std::vector<char> buffer(kMaxFrameBytes);
  std::array<epoll_event, 64> events;
  const bool spins = service_.may_spin();
  Time active;
  for (bool stopping = false; !stopping;) {
    const Time now = Clock::now();
    // The next call of a client that waits for a long job is likely to follow
    // it.
    if (now - active > kSpinTime / 4 && service_.Busy()) active = now;
    const bool polls = spins && now - active < kSpinTime;
    const int count =
        epoll_wait(epoll_->get(), events.data(), events.size(), polls ? 0 : -1);
    for (int i = 0; i < count; ++i) {
      const int fd = events[i].data.fd;
      stopping |= fd == stop_.get();
      if (fd == listener_->fd()) Accept();
      const auto found = connections_.find(fd);
      if (found == connections_.end()) continue;
      if ((events[i].events & EPOLLOUT) != 0) found->second->Flush();
      if ((events[i].events & ~EPOLLOUT) != 0 && !found->second->Read(buffer)) {
        found->second->Close();
        connections_.erase(found);
      }
    }
    if (count > 0) active = Clock::now();
  }
  for (const auto& [fd, connection] : connections_) {
    connection->Flush();
    connection->Close();
  }
}

void LocalTransport::Accept() {
  const auto accept = [&] {
    return UniqueFd(accept4(listener_->fd(), nullptr, nullptr,
                            SOCK_CLOEXEC | SOCK_NONBLOCK));
  };
  UniqueFd fd = accept();
  if (!fd.valid() && (errno == EMFILE || errno == ENFILE)) {
    spare_ = UniqueFd();
    accept();
    spare_ = UniqueFd(eventfd(0, EFD_CLOEXEC));
  }
  if (const int key = fd.get(); fd.valid() && Watch(key)) {
    connections_.emplace(
        key, std::make_shared<Connection>(std::move(fd), epoll_, service_));
  }
}

}  // namespace remul::server
