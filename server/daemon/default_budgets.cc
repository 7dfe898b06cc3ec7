#include "server/daemon/default_budgets.h"

#include <algorithm>

#include "common/cgroup.h"
#include "common/mapping.h"
#include "spdlog/spdlog.h"

namespace remul::server {
namespace {

// Room for the largest message, and for a slab of staging beside a region.
constexpr int64_t kLeastBytes = 64 * kMiB;

}  // namespace

int64_t DefaultQueueBytes() {
  return std::clamp(ReadCgroupLimits().memory_bytes / 8, kLeastBytes,
                    Limits().queued_bytes);
}

void FitBudgetsToCgroup(const Devices& devices, Limits& limits) {
  const int64_t limit = ReadCgroupLimits().memory_bytes;
  if (limit >= HostMemoryBytes()) return;
  const int64_t cpus = devices[0]->traits().is_host ? std::ssize(devices) : 0;
  if (limits.pinned_bytes == 0)
    limits.pinned_bytes = std::max(limit / (cpus > 0 ? 4 : 2), kLeastBytes);
  if (limits.device_bytes == 0 && cpus > 0)
    limits.device_bytes = limit / 8 * 3 / cpus;
  const int64_t total =
      limits.pinned_bytes + limits.queued_bytes + cpus * limits.device_bytes;
  if (total < limit) {
    spdlog::info("the budgets take {} MiB of the cgroup's {} MiB", total / kMiB,
                 limit / kMiB);
    return;
  }
  spdlog::warn(
      "the budgets come to {} MiB, but the cgroup allows {} MiB, so the kernel "
      "may kill the daemon; lower {}--pinned-memory or --queue-memory",
      total / kMiB, limit / kMiB, cpus > 0 ? "--device-memory, " : "");
}

}  // namespace remul::server
