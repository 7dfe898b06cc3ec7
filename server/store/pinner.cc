#include "server/store/pinner.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "common/status_macros.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

// Long enough for the calls that a piece held up to get through.
constexpr std::chrono::microseconds kPause(200);

absl::StatusOr<int64_t> RegionSize(const UniqueFd& fd) {
  const auto refuse = [](const char* why) {
    return absl::InvalidArgumentError(
        absl::StrCat("the region's descriptor ", why,
                     "; pass a memfd sealed with F_SEAL_SHRINK"));
  };
  if (!fd.valid()) return refuse("is missing");
  const int seals = fcntl(fd.get(), F_GET_SEALS);
  if (seals < 0) return refuse("is not a memfd");
  if ((seals & F_SEAL_SHRINK) == 0) return refuse("is not sealed");
  if ((seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0 ||
      (fcntl(fd.get(), F_GETFL) & O_ACCMODE) != O_RDWR) {
    return refuse("is not writable");
  }
  struct statfs system {};
  if (fstatfs(fd.get(), &system) != 0 || system.f_type != TMPFS_MAGIC)
    return refuse("has huge pages");
  struct stat file {};
  if (fstat(fd.get(), &file) != 0 || file.st_size == 0)
    return refuse("is empty");
  return file.st_size;
}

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
  REMUL_ASSIGN_OR_RETURN(const int64_t bytes, RegionSize(fd));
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

absl::StatusOr<HostMemory> Pinner::Allocate(int64_t bytes) {
  REMUL_ASSIGN_OR_RETURN(Budget::Reservation counted,
                         budget_.Reserve(account_, Tenant::kServer, bytes));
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
