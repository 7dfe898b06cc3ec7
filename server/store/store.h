#ifndef REMUL_SERVER_STORE_STORE_H_
#define REMUL_SERVER_STORE_STORE_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/core/limits.h"
#include "server/store/budget.h"
#include "server/store/connection_table.h"
#include "server/store/device_heap.h"
#include "server/store/lease_table.h"
#include "server/store/name_table.h"
#include "server/store/pinner.h"
#include "server/store/staging_pool.h"

namespace remul::server {

// All the memory that a server holds for its clients. Each member is
// thread-safe, and depends only on those before it.
struct Store {
  // `devices` are one or more of one kind, and outlive the store.
  static absl::StatusOr<std::unique_ptr<Store>> Create(
      std::span<const std::unique_ptr<Device>> devices, const Limits& limits);

  Store(Device& first_device, const Limits& limits);

  // A tensor that has no memory yet. `layout` is packed.
  std::shared_ptr<StoredTensor> NewTensor(Layout layout) const;

  const Limits limits;
  Budget budget;
  const Budget::Account pinned;
  // What calls hold until their replies have been sent.
  const Budget::Account queued;
  const Budget::Account tensor_count;
  const Budget::Account region_count;
  const Budget::Account lease_count;
  const Budget::Account connection_count;
  // Those of connections, and of regions on their way in.
  const Budget::Account descriptor_count;
  // By device index.
  std::vector<std::unique_ptr<DeviceHeap>> heaps;
  Pinner pinner;
  StagingPool staging;
  // Told before any handle or name loses its meaning. Set only while idle.
  DropObserver before_drop = [](const void* /*source*/) {};
  ConnectionTable connections;
  LeaseTable leases;
  NameTable names;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_STORE_H_
