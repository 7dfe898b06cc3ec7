#include "server/store/store.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/mapping.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

Budget::Rules Count(const char* things, int limit) {
  return {.key = things,
          .name = absl::StrCat(things, " (--max-", things, ")"),
          .unit = "more",
          .limit = limit,
          .shared = true};
}

// What the heaps may reserve for tensors to grow into: a quarter of the
// process's address space.
int64_t AddressBytes() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &limit);
  return static_cast<int64_t>(std::min(limit.rlim_cur, rlim_t{1} << 47) / 4);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> Store::Create(
    std::span<const std::unique_ptr<Device>> devices, const Limits& limits) {
  auto store = std::make_unique<Store>(*devices.front(), limits);
  for (const auto& device : devices) {
    REMUL_ASSIGN_OR_RETURN(
        auto heap, DeviceHeap::Create(
                       *device,
                       {.index = static_cast<int>(store->heaps.size()),
                        .bytes = limits.device_bytes,
                        .address_bytes = AddressBytes() / std::ssize(devices),
                        .tensor_count = store->tensor_count},
                       store->budget, store->before_drop));
    store->heaps.push_back(std::move(heap));
  }
  // Pins the first slab now, so that no small call has to.
  REMUL_RETURN_IF_ERROR(store->staging.Take(1).status());
  return store;
}

Store::Store(Device& first_device, const Limits& limits)
    : limits(limits),
      pinned(budget.Open({.key = "pinned_bytes",
                          .name = "pinned memory (--pinned-memory)",
                          .limit = limits.pinned_bytes != 0
                                       ? limits.pinned_bytes
                                       : HostMemoryBytes() / 2,
                          .quota = &Quotas::pinned_bytes})),
      queued(budget.Open({.key = "queue_bytes",
                          .name = "memory for queued requests (--queue-memory)",
                          .limit = limits.queued_bytes,
                          .shared = true,
                          .quota = &Quotas::queued_bytes,
                          .retry_ms = 5})),
      tensor_count(budget.Open(Count("tensors", limits.tensors))),
      region_count(budget.Open(Count("regions", limits.regions))),
      lease_count(budget.Open(Count("leases", limits.leases))),
      connection_count(budget.Open(Count("connections", limits.connections))),
      descriptor_count(
          budget.Open({.key = "descriptors",
                       .name = "descriptors (twice --max-connections)",
                       .unit = "more",
                       .limit = 2 * int64_t{limits.connections},
                       .shared = true,
                       .quota = &Quotas::descriptors})),
      pinner(first_device, budget, pinned),
      staging(pinner),
      leases(limits, before_drop),
      names(before_drop) {}

std::shared_ptr<StoredTensor> Store::NewTensor(Layout layout) const {
  return std::make_shared<StoredTensor>(
      std::move(layout), heaps.front()->device().traits().alignment);
}

}  // namespace remul::server
