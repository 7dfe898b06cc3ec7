#include "server/store/store.h"

#include <utility>

#include "common/status_macros.h"
#include "server/backend/cpu/cpu_device.h"

namespace remul::server {

absl::StatusOr<std::unique_ptr<Store>> Store::Create(
    std::span<const std::unique_ptr<Device>> devices, const Limits& limits) {
  auto store = std::make_unique<Store>(*devices.front(), limits);
  for (const auto& device : devices) {
    REMUL_ASSIGN_OR_RETURN(
        auto heap,
        DeviceHeap::Create(*device, static_cast<int>(store->heaps.size()),
                           limits.device_bytes, store->budget));
    store->heaps.push_back(std::move(heap));
  }
  // Pins the first slab now, so that no small call has to.
  REMUL_RETURN_IF_ERROR(store->staging.Take(1).status());
  return store;
}

Store::Store(Device& first_device, const Limits& limits)
    : limits(limits),
      pinned(budget.Open("pinned memory (--pinned-memory)",
                         limits.pinned_bytes != 0 ? limits.pinned_bytes
                                                  : HostMemoryBytes() / 2)),
      queued(budget.Open("memory for queued requests (--queue-memory)",
                         limits.queued_bytes)),
      pinner(first_device, budget, pinned),
      staging(pinner),
      leases(limits, before_drop),
      names(before_drop) {}

std::shared_ptr<StoredTensor> Store::NewTensor(Layout layout) const {
  return std::make_shared<StoredTensor>(
      std::move(layout), heaps.front()->device().traits().alignment);
}

}  // namespace remul::server
