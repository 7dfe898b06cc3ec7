#include "server/store/device_heap.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

// Tiles larger than fit in this gain nothing.
constexpr int64_t kMostScratch = 4 * kGiB;
constexpr int64_t kMostExpressScratch = 16 * kMiB;
constexpr int64_t kLeastUsable = kMiB;

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceHeap>> DeviceHeap::Create(
    Device& device, int index, int64_t bytes, Budget& budget,
    Budget::Account tensor_count) {
  const int64_t workspace = device.traits().own_bytes();
  if (bytes == 0) bytes = device.traits().memory_bytes;
  const int64_t usable = bytes - workspace;
  if (usable < kLeastUsable) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--device-memory is %d bytes but device %d needs at least %d", bytes,
        index, workspace + kLeastUsable));
  }
  const int64_t express = std::min(kMostExpressScratch, usable / 16);
  std::unique_ptr<DeviceHeap> heap(
      new DeviceHeap(device, index, budget, tensor_count));
  heap->reserved_scratch_ = std::min(kMostScratch, usable / 8);
  heap->all_ = budget.Open(
      {.key = "device_bytes",
       .device = index,
       .name = absl::StrFormat("memory on device %d (--device-memory)", index),
       .limit = bytes});
  heap->tensors_ = budget.Open(
      {.key = "tensor_bytes",
       .device = index,
       .name = absl::StrFormat(
           "memory for tensors on device %d (--device-memory, less scratch)",
           index),
       .limit = usable - express - heap->reserved_scratch_,
       .quota = &Quotas::device_bytes});
  REMUL_ASSIGN_OR_RETURN(
      heap->workspace_, budget.Reserve(heap->all_, Tenant::kServer, workspace));
  REMUL_ASSIGN_OR_RETURN(heap->express_scratch_,
                         heap->AllocateScratch(Tenant::kServer, express));
  return heap;
}

absl::StatusOr<std::shared_ptr<DeviceBuffer>> DeviceHeap::AllocateTensor(
    Tenant tenant, int64_t bytes) {
  REMUL_ASSIGN_OR_RETURN(Budget::Reservation counted,
                         budget_.Reserve(tensors_, tenant, bytes));
  REMUL_ASSIGN_OR_RETURN(Budget::Reservation numbered,
                         budget_.Reserve(tensor_count_, tenant, 1));
  REMUL_ASSIGN_OR_RETURN(auto buffer, AllocateScratch(tenant, bytes));
  buffer->numbered = std::move(numbered);
  buffer->counted_as_tensor = std::move(counted);
  return buffer;
}

absl::StatusOr<std::shared_ptr<DeviceBuffer>> DeviceHeap::AllocateScratch(
    Tenant tenant, int64_t bytes) {
  auto buffer = std::make_shared<DeviceBuffer>();
  buffer->size = bytes;
  REMUL_ASSIGN_OR_RETURN(buffer->counted, budget_.Reserve(all_, tenant, bytes));
  if (bytes > 0) {
    REMUL_ASSIGN_OR_RETURN(buffer->memory, device_.Allocate(bytes));
  }
  return buffer;
}

int64_t DeviceHeap::ScratchLimit() const {
  return std::min(kMostScratch, Size() - device_.traits().own_bytes() -
                                    express_scratch_->size -
                                    budget_.Used(tensors_));
}

int64_t DeviceHeap::TensorRoom(Tenant tenant) const {
  return budget_.Room(tensors_, tenant);
}
int64_t DeviceHeap::TensorBytes(Tenant tenant) const {
  return budget_.Used(tensors_, tenant);
}
int64_t DeviceHeap::Size() const { return budget_.Limit(all_); }
int64_t DeviceHeap::Used() const { return budget_.Used(all_); }

}  // namespace remul::server
