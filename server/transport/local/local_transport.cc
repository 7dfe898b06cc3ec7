#include "server/transport/local/local_transport.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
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
      !transport->Watch(transport->stop_.get()) ||
      !transport->Watch(transport->revoked_.get())) {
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
      revoked_(eventfd(0, EFD_CLOEXEC)) {}

LocalTransport::~LocalTransport() { eventfd_write(stop_.get(), 1); }

void LocalTransport::DropRevoked() { eventfd_write(revoked_.get(), 1); }

absl::Status LocalTransport::Probe(const std::string& path,
                                   std::chrono::milliseconds timeout) {
  REMUL_ASSIGN_OR_RETURN(const UniqueFd fd, ConnectSocket(path));
  v1::LocalRequest request;
  request.set_id(1);
  request.mutable_identify();
  REMUL_RETURN_IF_ERROR(
      SendFrame(fd.get(), request.SerializeAsString()).status());
  pollfd readable{.fd = fd.get(), .events = POLLIN};
  poll(&readable, 1, static_cast<int>(timeout.count()));
  std::vector<char> buffer(kMaxFrameBytes);
  REMUL_ASSIGN_OR_RETURN(const Frame frame, ReceiveFrame(fd.get(), buffer));
  v1::LocalResponse response;
  if (response.ParseFromString(std::string(frame.bytes)) &&
      response.has_identify())
    return response.identify().stalled()
               ? absl::UnavailableError(path + " has a device that is stuck")
               : absl::OkStatus();
  return absl::UnavailableError(
      path + (response.has_error() ? " is not serving" : " does not answer"));
}

bool LocalTransport::Watch(int fd) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
  return epoll_ctl(epoll_->get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void LocalTransport::Serve() {
  std::vector<char> buffer(kMaxFrameBytes);
  std::array<epoll_event, 64> events;
  const Clock::duration patience = service_.spin_time();
  InlinePoller poller = service_.NewInlinePoller();
  Time active;
  Time events_due;
  for (bool stopping = false; !stopping;) {
    const Time now = Clock::now();
    // The next call of a client that waits for a long job is likely to follow
    // it.
    if (now - active > kSpinTime / 4 && service_.Busy()) active = now;
    if (ReadRings(now, patience)) active = now;
    const bool spins = now - active < patience;
    spins ? poller.Poll(now) : poller.Stop();
    if (spins && !polled_.empty() && now < events_due) continue;
    events_due = now + kSocketPeriod;
    const int count = epoll_wait(epoll_->get(), events.data(), events.size(),
                                 spins || !polled_.empty() ? 0 : -1);
    if (count > 0) active = Clock::now();
    for (int i = 0; i < count; ++i) {
      const int fd = events[i].data.fd;
      stopping |= fd == stop_.get();
      if (fd == listener_->fd()) Accept();
      if (fd == revoked_.get()) CloseRevoked();
      const auto found = connections_.find(fd);
      if (found == connections_.end()) continue;
      Connection& connection = *found->second;
      if ((events[i].events & EPOLLOUT) != 0) connection.Flush();
      if ((events[i].events & ~EPOLLOUT) != 0 && !connection.Read(buffer)) {
        Close(fd);
        continue;
      }
      if (connection.authenticated() && !unauthenticated_.empty())
        unauthenticated_.erase(connection.id());
      if (connection.has_rings()) polled_[fd] = active;
    }
  }
  for (const auto& [fd, connection] : connections_) {
    connection->Flush();
    connection->Close();
  }
}

bool LocalTransport::ReadRings(Time now, Clock::duration patience) {
  // A round merges what it has read, so it reads enough for a full run even
  // from a lone client.
  constexpr int kPacketsPerRound = 128;
  if (polled_.empty()) return false;
  const int most =
      std::max(Connection::kPacketsPerTurn,
               kPacketsPerRound / static_cast<int>(polled_.size()));
  bool any = false;
  for (auto next = polled_.begin(); next != polled_.end();) {
    auto& [fd, heard] = *next;
    Connection& connection = *connections_.at(fd);
    const std::optional<int> count = connection.ReadRing(most);
    if (!count) {
      Close(fd);
      return true;
    }
    if (*count > 0) {
      heard = now;
      any = true;
    }
    next = now - heard >= patience && connection.PrepareToSleep()
               ? polled_.erase(next)
               : std::next(next);
  }
  return any;
}

void LocalTransport::Accept() {
  if (!unauthenticated_.empty() && DescriptorsAreScarce())
    Close(unauthenticated_.begin()->second);
  UniqueFd fd = sockets_.Accept(listener_->fd());
  if (const int key = fd.get(); fd.valid() && Watch(key)) {
    if (unauthenticated_.size() >= kMostUnauthenticated)
      Close(unauthenticated_.begin()->second);
    auto connection = std::make_shared<Connection>(std::move(fd), epoll_,
                                                   service_, &stalled_);
    unauthenticated_.emplace(connection->id(), key);
    connections_.emplace(key, std::move(connection));
  }
}

void LocalTransport::Close(int fd) {
  const auto closed = connections_.extract(fd);
  unauthenticated_.erase(closed.mapped()->id());
  polled_.erase(fd);
  closed.mapped()->Close();
}

void LocalTransport::CloseRevoked() {
  eventfd_t ignored = 0;
  eventfd_read(revoked_.get(), &ignored);
  // Erasing one element leaves the other iterators valid.
  for (auto next = connections_.begin(); next != connections_.end();) {
    const auto& [fd, connection] = *next++;
    if (connection->revoked()) Close(fd);
  }
}

}  // namespace remul::server
