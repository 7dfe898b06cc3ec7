#ifndef REMUL_SERVER_STORE_PINNER_H_
#define REMUL_SERVER_STORE_PINNER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/mapping.h"
#include "common/thread_pool.h"
#include "common/unique_fd.h"
#include "server/backend/device.h"
#include "server/store/budget.h"

namespace remul::server {

// Host memory that devices can reach. Dropping the last copy never blocks: the
// pages are unpinned and unmapped on another thread.
struct HostMemory {
  // A copy of `text`, which is not pinned.
  static HostMemory Of(std::string text) {
    const auto owner = std::make_shared<std::string>(std::move(text));
    return {{owner, reinterpret_cast<std::byte*>(owner->data())},
            std::ssize(*owner)};
  }
  // All but its first `bytes`.
  HostMemory After(int64_t bytes) const {
    return {{data, data.get() + bytes}, size - bytes};
  }

  std::shared_ptr<std::byte> data;
  int64_t size = 0;
};

// Makes HostMemory, and must outlive it. Pinning stalls every call to the
// device, so it goes piece by piece with a pause after each. Thread-safe; calls
// block.
class Pinner {
 public:
  Pinner(Device& device, Budget& budget, Budget::Account account)
      : device_(device), budget_(budget), account_(account) {}

  // Maps a client's memfd. INVALID_ARGUMENT unless touching it is sure not to
  // fault.
  absl::StatusOr<HostMemory> MapRegion(Tenant tenant, const UniqueFd& fd);
  absl::StatusOr<HostMemory> Allocate(int64_t bytes,
                                      Tenant tenant = Tenant::kServer);

 private:
  struct Pinned {
    Budget::Reservation counted;
    Mapping mapping;
    std::vector<DeviceResource> pieces;
  };

  absl::StatusOr<HostMemory> Pin(Budget::Reservation counted, Mapping mapping);
  void Unpin(Pinned& pinned);

  Device& device_;
  Budget& budget_;
  const Budget::Account account_;
  // Held for one piece and its pause.
  absl::Mutex turn_;
  ThreadPool unpinning_{1};
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_PINNER_H_
