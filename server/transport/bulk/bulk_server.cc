#include "server/transport/bulk/bulk_server.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/cores.h"

namespace remul::server {
namespace {

constexpr int kMostWorkers = 16;
constexpr std::chrono::milliseconds kSweep(500);

}  // namespace

class BulkServer::Worker {
 public:
  // It ends once `stop` is readable. Without a descriptor of its own, it closes
  // every connection.
  explicit Worker(const UniqueFd& stop)
      : epoll_(epoll_create1(EPOLL_CLOEXEC)), stop_(stop) {
    if (Watch(EPOLL_CTL_ADD, stop_.get(), EPOLLIN))
      thread_ = std::jthread([this] { Serve(); });
  }

  void Add(UniqueFd socket, Service& service, BulkConnection::Admit admit)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const int fd = socket.get();
    auto connection = std::make_unique<BulkConnection>(
        std::move(socket), service, std::move(admit), [this, fd] { Wake(fd); });
    absl::MutexLock lock(&mutex_);
    if (Watch(EPOLL_CTL_ADD, fd, kEvents))
      connections_.emplace(fd, std::move(connection));
  }

 private:
  static constexpr uint32_t kEvents = EPOLLIN | EPOLLOUT | EPOLLET;

  bool Watch(int operation, int fd, uint32_t events) const {
    epoll_event event{.events = events, .data = {.fd = fd}};
    return epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
  }

  // Has the socket reported anew. One that cannot be written to is not, but
  // will be once it can; if it never can, Sweep closes it.
  void Wake(int fd) const { Watch(EPOLL_CTL_MOD, fd, kEvents); }

  void Serve() {
    std::array<epoll_event, 64> events;
    for (Time swept = Clock::now();;) {
      const int count = epoll_wait(epoll_.get(), events.data(), events.size(),
                                   static_cast<int>(kSweep.count()));
      for (int i = 0; i < count; ++i) {
        if (events[i].data.fd == stop_.get()) return;
        Serve(events[i].data.fd);
      }
      if (const Time now = Clock::now(); now - swept >= kSweep) {
        Sweep(now);
        swept = now;
      }
    }
  }

  void Serve(int fd) ABSL_LOCKS_EXCLUDED(mutex_) {
    BulkConnection* connection = nullptr;
    {
      absl::MutexLock lock(&mutex_);
      connection = connections_.at(fd).get();
    }
    const BulkConnection::Next next = connection->Serve();
    if (next == BulkConnection::Next::kServeAgain) Wake(fd);
    if (next != BulkConnection::Next::kClose) return;
    absl::MutexLock lock(&mutex_);
    Close(fd);
  }

  void Sweep(Time now) ABSL_LOCKS_EXCLUDED(mutex_) {
    absl::MutexLock lock(&mutex_);
    // Erasing one element leaves the other iterators valid.
    for (auto next = connections_.begin(); next != connections_.end();) {
      const auto& [fd, connection] = *next++;
      if (connection->HasExpired(now)) Close(fd);
    }
  }

  void Close(int fd) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    // Closing would not do it, while the acceptor has the socket open too.
    Watch(EPOLL_CTL_DEL, fd, 0);
    connections_.erase(fd);
  }

  const UniqueFd epoll_;
  const UniqueFd& stop_;
  absl::Mutex mutex_;
  // By descriptor. Only the thread uses or removes them.
  absl::flat_hash_map<int, std::unique_ptr<BulkConnection>> connections_
      ABSL_GUARDED_BY(mutex_);
  std::jthread thread_;
};

BulkServer::BulkServer(Service& service)
    : service_(service), stop_(eventfd(0, EFD_CLOEXEC)) {
  workers_.resize(std::min(UsableCores(), kMostWorkers));
  for (auto& worker : workers_) worker = std::make_unique<Worker>(stop_);
}

BulkServer::~BulkServer() { eventfd_write(stop_.get(), 1); }

void BulkServer::Add(UniqueFd socket, BulkConnection::Admit admit) {
  workers_[added_++ % workers_.size()]->Add(std::move(socket), service_,
                                            std::move(admit));
}

}  // namespace remul::server
