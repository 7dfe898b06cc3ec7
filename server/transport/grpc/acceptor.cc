#include "server/transport/grpc/acceptor.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/bulk.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

// The keys of events: this, a listener's index, or else a connection's id,
// which is far larger than any index.
constexpr uint64_t kStop = ~uint64_t{0};

// Both kinds of address keep it in the same place.
in_port_t& PortOf(sockaddr& address) {
  return reinterpret_cast<sockaddr_in&>(address).sin_port;
}

// These two give the same text for one peer.
std::string PeerKey(absl::string_view host, absl::string_view port) {
  if (absl::StrContains(host, '.')) absl::ConsumePrefix(&host, "::ffff:");
  return absl::StrCat(host.substr(0, host.find('%')), " ", port);
}
std::string PeerKey(const std::string& uri) {
  const std::string text =
      absl::StrReplaceAll(uri.substr(uri.find(':') + 1),
                          {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}});
  const size_t colon = text.rfind(':');
  return PeerKey(text.substr(0, colon), text.substr(colon + 1));
}

// 0 if the client does not state it.
int PidIn(absl::string_view user_agent) {
  int pid = 0;
  return absl::ConsumePrefix(&user_agent, "remul-pid/") &&
                 absl::SimpleAtoi(user_agent.substr(0, user_agent.find(' ')),
                                  &pid) &&
                 pid > 0
             ? pid
             : 0;
}

}  // namespace

Acceptor::Acceptor(Service& service)
    : service_(service),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

absl::StatusOr<std::unique_ptr<Acceptor>> Acceptor::Listen(
    const std::string& host, int port, Service& service) {
  const std::string failure =
      absl::StrCat("cannot listen on ", host, ":", port);
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  if (const int error = getaddrinfo(bare.c_str(), nullptr, &hints, &first))
    return absl::InvalidArgumentError(
        absl::StrCat(failure, ": ", gai_strerror(error)));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(first,
                                                                 freeaddrinfo);

  std::unique_ptr<Acceptor> acceptor(new Acceptor(service));
  absl::flat_hash_set<std::string> seen;
  int error = 0;
  for (addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    if (!seen.emplace(reinterpret_cast<const char*>(entry->ai_addr),
                      entry->ai_addrlen)
             .second)
      continue;
    UniqueFd fd(socket(entry->ai_family,
                       SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    const int on = 1;
    PortOf(*entry->ai_addr) = htons(port);
    if (!fd.valid() ||
        setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
        bind(fd.get(), entry->ai_addr, entry->ai_addrlen) != 0 ||
        listen(fd.get(), SOMAXCONN) != 0 ||
        getsockname(fd.get(), entry->ai_addr, &entry->ai_addrlen) != 0 ||
        !acceptor->Watch(fd.get(), EPOLLIN, acceptor->listeners_.size())) {
      error = errno;
      // A name may have an address of a family that this host lacks.
      if (error == EAFNOSUPPORT || error == EADDRNOTAVAIL) continue;
      return absl::ErrnoToStatus(error, failure);
    }
    port = ntohs(PortOf(*entry->ai_addr));
    acceptor->listeners_.push_back(std::move(fd));
  }
  if (acceptor->listeners_.empty()) return absl::ErrnoToStatus(error, failure);
  if (!acceptor->Watch(acceptor->stop_.get(), EPOLLIN, kStop))
    return absl::ErrnoToStatus(errno, failure);
  acceptor->port_ = port;
  return acceptor;
}

bool Acceptor::Watch(int fd, uint32_t events, uint64_t key, int operation) {
  epoll_event event{.events = events, .data = {.u64 = key}};
  return epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
}

void Acceptor::Start(Handler handler, BulkServer* bulk) {
  handler_ = std::move(handler);
  bulk_ = bulk;
  thread_ = std::jthread([this] { Serve(); });
}

void Acceptor::Stop() {
  eventfd_write(stop_.get(), 1);
  thread_ = {};
  listeners_.clear();
}

void Acceptor::HangUp() {
  absl::MutexLock lock(&mutex_);
  for (const auto& [id, connection] : connections_)
    shutdown(connection.fd.get(), SHUT_RDWR);
}

void Acceptor::Serve() {
  std::array<epoll_event, 64> events;
  while (true) {
    const int count =
        epoll_wait(epoll_.get(), events.data(), events.size(), -1);
    for (int i = 0; i < count; ++i) {
      const uint64_t key = events[i].data.u64;
      if (key == kStop) return;
      if (key < listeners_.size()) {
        Accept(listeners_[key].get());
      } else {
        OnEvent(key);
      }
    }
  }
}

void Acceptor::Accept(int listener) {
  {
    absl::MutexLock lock(&mutex_);
    if (!unauthenticated_.empty() && DescriptorsAreScarce())
      Remove(*unauthenticated_.begin());
  }
  UniqueFd fd = sockets_.Accept(listener);
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  if (!fd.valid() || getpeername(fd.get(), address, &size) != 0) return;
  const int on = 1;
  setsockopt(fd.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  char host[NI_MAXHOST];
  char port[NI_MAXSERV];
  if (getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    return;
  const uint64_t id = service_.calls().NewId();
  // With either kind, the client speaks first.
  if (!Watch(fd.get(), EPOLLIN, id)) return;
  absl::MutexLock lock(&mutex_);
  while (unauthenticated_.size() >= kMostUnauthenticated)
    Remove(*unauthenticated_.begin());
  const std::string peer = PeerKey(host, port);
  connections_.emplace(
      id, Connection{.fd = std::move(fd), .peer = peer, .listener = listener});
  by_peer_[peer] = id;
  unauthenticated_.insert(id);
}

void Acceptor::OnEvent(uint64_t id) {
  std::optional<int> listener;
  UniqueFd copy;
  char first = 0;
  {
    absl::MutexLock lock(&mutex_);
    const auto found = connections_.find(id);
    if (found == connections_.end()) return;
    const int fd = found->second.fd.get();
    listener = std::exchange(found->second.listener, std::nullopt);
    if (listener && recv(fd, &first, 1, MSG_PEEK) == 1 &&
        Watch(fd, EPOLLRDHUP, id, EPOLL_CTL_MOD))
      copy = UniqueFd(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (!copy.valid()) return Remove(id);
  }
  if (bulk_ == nullptr || first != kBulkPreface[0])
    return handler_(*listener, copy.release());
  bulk_->Add(std::move(copy), [this, id](Caller caller) {
    absl::MutexLock lock(&mutex_);
    return connections_.contains(id) && Admit(id, "", caller).ok();
  });
}

void Acceptor::Remove(uint64_t id) {
  const auto removed = connections_.extract(id);
  if (removed.empty()) return;
  shutdown(removed.mapped().fd.get(), SHUT_RDWR);
  // Closing would not do it, while gRPC has the socket open too.
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, removed.mapped().fd.get(), nullptr);
  unauthenticated_.erase(id);
  if (const auto found = by_peer_.find(removed.mapped().peer);
      found != by_peer_.end() && found->second == id)
    by_peer_.erase(found);
}

absl::Status Acceptor::Admit(const std::string& peer,
                             absl::string_view user_agent, Caller& caller) {
  const std::string key = PeerKey(peer);
  absl::MutexLock lock(&mutex_);
  const auto found = by_peer_.find(key);
  if (found == by_peer_.end())
    return absl::UnavailableError("the connection has closed");
  return Admit(found->second, user_agent, caller);
}

absl::Status Acceptor::Admit(uint64_t id, absl::string_view user_agent,
                             Caller& caller) {
  caller.connection = id;
  Connection& connection = connections_.at(id);
  if (connection.slot) return absl::OkStatus();
  REMUL_RETURN_IF_ERROR(CheckDescriptorsRemain());
  REMUL_ASSIGN_OR_RETURN(
      connection.slot,
      service_.ReserveConnection(
          caller, {connection.peer.substr(0, connection.peer.find(' ')),
                   PidIn(user_agent)}));
  connection.credential = caller.credential;
  unauthenticated_.erase(id);
  return absl::OkStatus();
}

void Acceptor::DropRevoked() {
  absl::MutexLock lock(&mutex_);
  for (auto& [id, connection] : connections_) {
    if (connection.credential == nullptr || !connection.credential->revoked)
      continue;
    connection.slot.reset();
    connection.credential = nullptr;
    unauthenticated_.insert(id);
  }
}

}  // namespace remul::server
