#include "server/store/pinner.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "common/status_macros.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

// Long enough for the calls that a piece held up to get through.
constexpr std::chrono::microseconds kPause(200);

// Goes in short stretches, because each locks the process's memory map.
void Advise(std::span<std::byte> pages, int advice) {
  constexpr size_t kStretch = 2 * kMiB;
  for (size_t at = 0; at < pages.size(); at += kStretch) {
    madvise(&pages[at], std::min(kStretch, pages.size() - at), advice);
  }
}

}  // namespace

absl::StatusOr<HostMemory> Pinner::MapRegion(Tenant tenant,
                                             const UniqueFd& fd) {
  REMUL_ASSIGN_OR_RETURN(const int64_t bytes,
                         SealedMemfdSize(fd, "the region's descriptor"));
  auto counted = budget_.Reserve(account_, tenant, bytes);
  if (!counted.ok()) {
    // Regions that have just been released count until they are unpinned.
    absl::Notification unpinned;
    unpinning_.Post([&unpinned] { unpinned.Notify(); });
    unpinned.WaitForNotification();
    counted = budget_.Reserve(account_, tenant, bytes);
  }
  REMUL_RETURN_IF_ERROR(counted.status());
  REMUL_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Shared(fd.get(), bytes));
  return Pin(*std::move(counted), std::move(mapping));
}

absl::StatusOr<HostMemory> Pinner::Allocate(int64_t bytes, Tenant tenant) {
  REMUL_ASSIGN_OR_RETURN(Budget::Reservation counted,
                         budget_.Reserve(account_, tenant, bytes));
  REMUL_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Anonymous(bytes));
  return Pin(std::move(counted), std::move(mapping));
}

absl::StatusOr<HostMemory> Pinner::Pin(Budget::Reservation counted,
                                       Mapping mapping) {
  const std::shared_ptr<Pinned> pinned(
      new Pinned{std::move(counted), std::move(mapping)},
      [this](Pinned* dropped) {
        unpinning_.Post([this, owner = std::unique_ptr<Pinned>(dropped)] {
          Unpin(*owner);
        });
      });
  std::span<std::byte> rest(pinned->mapping.data(), pinned->mapping.size());
  while (!device_.traits().is_host && !rest.empty()) {
    const std::span piece = rest.first(std::min<size_t>(
        rest.size(), device_.traits().BytesToPieceEnd(rest.data())));
    rest = rest.subspan(piece.size());
    // Left to the device, the page faults would lengthen the stall.
    Advise(piece, MADV_POPULATE_WRITE);
    absl::MutexLock lock(&turn_);
    REMUL_ASSIGN_OR_RETURN(pinned->pieces.emplace_back(), device_.Pin(piece));
    std::this_thread::sleep_for(kPause);
  }
  return HostMemory{{pinned, pinned->mapping.data()}, pinned->mapping.size()};
}

void Pinner::Unpin(Pinned& pinned) {
  for (DeviceResource& piece : pinned.pieces) {
    absl::MutexLock lock(&turn_);
    piece.reset();
    std::this_thread::sleep_for(kPause);
  }
  // Leaves little for the unmapping, which cannot go in stretches.
  Advise({pinned.mapping.data(), static_cast<size_t>(pinned.mapping.size())},
         MADV_DONTNEED);
}

}  // namespace remul::server
