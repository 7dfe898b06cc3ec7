#ifndef REMUL_SERVER_STORE_DEVICE_HEAP_H_
#define REMUL_SERVER_STORE_DEVICE_HEAP_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/store/budget.h"
#include "server/store/device_buffer.h"
#include "server/store/drop_observer.h"
#include "server/store/page_mapper.h"
#include "server/store/replica.h"

namespace remul::server {

// A device's memory, within its budget. Tensors cannot take all of it, so that
// there is always scratch for running work.
//
// Replicas give way to any allocation that needs their memory, but for those
// that it names as `in_use`. A refusal has a retry delay if the memory will be
// there once running jobs have ended; new replicas then leave it free for a
// while. Thread-safe.
class DeviceHeap {
 public:
  using BufferOr = absl::StatusOr<std::shared_ptr<DeviceBuffer>>;

  struct Options {
    int index = 0;
    // This covers the device's workspace too; 0 is its default.
    int64_t bytes = 0;
    // Its share of the process's address space.
    int64_t address_bytes = 0;
    Budget::Account tensor_count{};
  };

  static absl::StatusOr<std::unique_ptr<DeviceHeap>> Create(
      Device& device, Options options, Budget& budget,
      const DropObserver& before_drop);

  Device& device() const { return device_; }
  int index() const { return replicas_.device(); }
  ReplicaTable& replicas() { return replicas_; }

  BufferOr AllocateTensor(Tenant tenant, int64_t bytes,
                          ReplicasInUse in_use = {});
  // The same, but it does not count as one more tensor.
  BufferOr AllocateReplica(Tenant tenant, int64_t bytes, ReplicasInUse in_use);
  BufferOr AllocateScratch(Tenant tenant, int64_t bytes);

  // For a tensor that may be appended to, whose rows take `used_bytes`. Unless
  // it is small it can grow in place.
  BufferOr AllocateGrowable(Tenant tenant, int64_t bytes, int64_t used_bytes,
                            ReplicasInUse in_use);
  // For one that is being appended to. It can grow in place, or has spare room.
  BufferOr AllocateGrowing(Tenant tenant, int64_t bytes);
  static bool CanGrow(const DeviceBuffer& buffer, int64_t bytes);
  // A buffer of `bytes` or more at the same address. Requires CanGrow.
  BufferOr Grow(Tenant tenant, const std::shared_ptr<DeviceBuffer>& buffer,
                int64_t bytes, ReplicasInUse in_use = {});
  // Of a buffer from AllocateGrowable, the whole pages within `used_bytes` at a
  // second address, where they can grow apart from the rest. Null if it cannot
  // be done.
  std::shared_ptr<DeviceBuffer> AliasFirstPages(
      const std::shared_ptr<DeviceBuffer>& buffer, int64_t used_bytes);

  // The scratch that jobs on the express stream share, one after another.
  const DeviceBuffer& express_scratch() const { return *express_scratch_; }

  // The most scratch that is there to be had once the running jobs have
  // finished, without evicting a replica.
  int64_t ScratchLimit() const;
  // The part of that which no tensor can take.
  int64_t reserved_scratch() const { return reserved_scratch_; }
  // Bytes that more tensors may take: anyone's, or else the tenant's.
  int64_t TensorRoom(Tenant tenant = Tenant::kServer) const;
  // The same for new replicas.
  int64_t ReplicaRoom(Tenant tenant) const;
  // The same for tensors, if replicas give way.
  int64_t TensorRoomByEvicting(Tenant tenant) const;
  int64_t TensorBytes(Tenant tenant) const;
  std::optional<int64_t> TensorQuota(Tenant tenant) const;
  int64_t Size() const;
  int64_t Used() const;

 private:
  DeviceHeap(Device& device, const Options& options, Budget& budget,
             const DropObserver& before_drop)
      : device_(device),
        budget_(budget),
        tensor_count_(options.tensor_count),
        replicas_(options.index, before_drop),
        mapper_(device, options.bytes, options.address_bytes) {}

  int64_t RoomByEvicting(Budget::Account account, Tenant tenant,
                         ReplicasInUse in_use) const;
  absl::StatusOr<Budget::Reservation> ReserveByEvicting(Budget::Account account,
                                                        Tenant tenant,
                                                        int64_t bytes,
                                                        ReplicasInUse in_use);
  // What new replicas must leave for a call that is to be retried.
  int64_t PromisedBytes() const;
  // A buffer that counts `bytes` of tensors, and has no memory yet.
  BufferOr Count(Tenant tenant, int64_t bytes, ReplicasInUse in_use);
  // The same for what is no replica, which makes and settles promises.
  BufferOr CountTensorBytes(Tenant tenant, int64_t bytes, ReplicasInUse in_use);
  // Gives a buffer that has been counted its memory.
  BufferOr WithMemory(std::shared_ptr<DeviceBuffer> buffer);
  // A buffer that can grow in place, with a first mapping that ends at or
  // before `split`. Null if it is small or cannot be had, unless a retry would
  // get it.
  BufferOr TryMapping(Tenant tenant, int64_t bytes, int64_t split,
                      ReplicasInUse in_use);
  // Frees cached pages if the budget has promised their memory to others.
  void TrimCache();

  Device& device_;
  Budget& budget_;
  const Budget::Account tensor_count_;
  Budget::Account all_{};
  Budget::Account tensors_{};
  int64_t reserved_scratch_ = 0;
  std::atomic<int64_t> promised_bytes_ = 0;
  std::atomic<Time> promised_until_ = Time();
  ReplicaTable replicas_;
  PageMapper mapper_;
  Budget::Reservation workspace_;
  std::shared_ptr<DeviceBuffer> express_scratch_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_DEVICE_HEAP_H_
