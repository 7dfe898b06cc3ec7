#ifndef REMUL_SERVER_STORE_DEVICE_HEAP_H_
#define REMUL_SERVER_STORE_DEVICE_HEAP_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/store/budget.h"

namespace remul::server {

// Device memory that has been counted.
struct DeviceBuffer {
  std::byte* data() const { return memory.get(); }

  int64_t size = 0;
  // In a buffer with room for appended rows, the bytes that are spoken for.
  std::atomic<int64_t> claimed = -1;
  Budget::Reservation counted;
  Budget::Reservation counted_as_tensor;
  Budget::Reservation numbered;
  DeviceResource memory;
};

// A device's memory, within its budget. Tensors cannot take all of it, so that
// there is always scratch for running work. Thread-safe.
class DeviceHeap {
 public:
  // `bytes` covers the device's workspace too; 0 is its default.
  static absl::StatusOr<std::unique_ptr<DeviceHeap>> Create(
      Device& device, int index, int64_t bytes, Budget& budget,
      Budget::Account tensor_count);

  Device& device() const { return device_; }
  int index() const { return index_; }

  absl::StatusOr<std::shared_ptr<DeviceBuffer>> AllocateTensor(Tenant tenant,
                                                               int64_t bytes);
  absl::StatusOr<std::shared_ptr<DeviceBuffer>> AllocateScratch(Tenant tenant,
                                                                int64_t bytes);

  // The scratch that jobs on the express stream share, one after another.
  const DeviceBuffer& express_scratch() const { return *express_scratch_; }

  // The most scratch that one job may ask for. It is there to be had once the
  // running jobs have finished.
  int64_t ScratchLimit() const;
  // The part of that which no tensor can take.
  int64_t reserved_scratch() const { return reserved_scratch_; }
  // Bytes that more tensors may take: anyone's, or else the tenant's.
  int64_t TensorRoom(Tenant tenant = Tenant::kServer) const;
  int64_t TensorBytes(Tenant tenant) const;
  int64_t Size() const;
  int64_t Used() const;

 private:
  DeviceHeap(Device& device, int index, Budget& budget,
             Budget::Account tensor_count)
      : device_(device),
        index_(index),
        budget_(budget),
        tensor_count_(tensor_count) {}

  Device& device_;
  const int index_;
  Budget& budget_;
  const Budget::Account tensor_count_;
  Budget::Account all_{};
  Budget::Account tensors_{};
  int64_t reserved_scratch_ = 0;
  Budget::Reservation workspace_;
  std::shared_ptr<DeviceBuffer> express_scratch_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_DEVICE_HEAP_H_
