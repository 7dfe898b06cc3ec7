#include "client/cpp/transport/local/regions.h"

#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

// When this process last released a region. The server frees one a moment
// later, so a refusal soon afterwards may not last.
constinit std::atomic<Deadline> last_release;

void Release(LocalConnection& connection, const std::string& handle) {
  v1::LocalRequest message;
  message.mutable_release_region()->set_region(handle);
  connection.Notify(std::move(message));
  last_release = SteadyClock::now();
}

absl::StatusOr<std::string> Register(LocalConnection& connection, int fd,
                                     Deadline deadline) {
  const Deadline patience = last_release.load() + kGrace;
  while (true) {
    Exchange call(deadline);
    call.message().mutable_register_region();
    absl::Status status = connection.Call(call, fd);
    if (status.ok()) return call.response().register_region().region();
    if (!absl::IsResourceExhausted(status) || HasPassed(patience))
      return status;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Region>> Region::Create(
    const LocalConnection& connection, int64_t bytes) {
  const int64_t limit = connection.hello().server().limits().max_pinned_bytes();
  if (bytes > limit) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("this needs %d bytes of shared memory but the server's "
                        "limit on pinned memory is %d",
                        bytes, limit));
  }
  REMUL_ASSIGN_OR_RETURN(UniqueFd fd, CreateSealedMemfd(bytes));
  REMUL_ASSIGN_OR_RETURN(Mapping pages, Mapping::Shared(fd.get(), bytes));
  return std::make_unique<Region>(std::move(fd), std::move(pages));
}

Region::~Region() {
  if (const auto connection = connection_.lock()) Release(*connection, handle_);
}

absl::StatusOr<std::string> Region::Handle(
    const std::shared_ptr<LocalConnection>& connection, Deadline deadline) {
  {
    const Lock lock(mutex_);
    if (connection_.lock() == connection) return handle_;
  }
  // No lock is held meanwhile, since a waiting thread may run callbacks.
  REMUL_ASSIGN_OR_RETURN(std::string handle,
                         Register(*connection, fd_.get(), deadline));
  const Lock lock(mutex_);
  if (connection_.lock() == connection) {
    Release(*connection, handle);
  } else {
    connection_ = connection;
    handle_ = std::move(handle);
  }
  return handle_;
}

Array SharedArrays::Adopt(std::unique_ptr<Region> region,
                          const Geometry& geometry) {
  std::byte* const data = region->data();
  const uintptr_t end = reinterpret_cast<uintptr_t>(data) + region->size();
  const auto forget = [self = shared_from_this(), end](void*) {
    // The region is the parent's to release.
    if (self->process_.forked()) return Leak(self);
    std::unique_ptr<Region> last;  // Unmapped after the lock is released.
    const Lock lock(self->mutex_);
    last = std::move(self->by_end_.extract(end).mapped());
    self->empty_ = self->by_end_.empty();
  };
  const Lock lock(mutex_);
  by_end_.emplace(end, std::move(region));
  empty_ = false;
  return {{data, forget}, geometry.dtype(), geometry.shape()};
}

Region* SharedArrays::Find(const std::byte* data, int64_t bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(data);
  const Lock lock(mutex_);
  const auto entry = by_end_.lower_bound(begin + bytes);
  if (entry == by_end_.end() ||
      begin < reinterpret_cast<uintptr_t>(entry->second->data()))
    return nullptr;
  return entry->second.get();
}

}  // namespace remul::internal
