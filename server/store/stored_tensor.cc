#include "server/store/stored_tensor.h"

#include <algorithm>

#include "common/status_macros.h"

namespace remul::server {

absl::Status StoredTensor::Allocate(Tenant tenant, DeviceHeap& heap) {
  REMUL_ASSIGN_OR_RETURN(auto buffer,
                         heap.AllocateTensor(tenant, padded_.bytes()));
  AddBuffer(heap.index(), std::move(buffer));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<StoredTensor>> StoredTensor::Extended(
    Layout layout, Tenant tenant, DeviceHeap& heap, bool& shares) const {
  // A later append may write the rows after its last, so they are not zero.
  auto longer = std::make_shared<StoredTensor>(
      std::move(layout), heap.device().traits().alignment, /*zero_tail=*/false);
  const PaddedLayout& wanted = longer->padded();
  std::shared_ptr<DeviceBuffer> buffer = BufferOn(heap.index());
  int64_t tip = padded_.used_bytes();
  shares = buffer != nullptr && buffer->size >= wanted.bytes() &&
           buffer->claimed.compare_exchange_strong(tip, wanted.used_bytes());
  if (!shares) {
    // Growing by a share of the size keeps a run of appends linear in time.
    const int64_t spare = std::clamp<int64_t>(
        (heap.TensorRoom(tenant) - wanted.bytes()) / 2, 0, wanted.bytes() / 4);
    REMUL_ASSIGN_OR_RETURN(buffer,
                           heap.AllocateTensor(tenant, wanted.bytes() + spare));
    buffer->claimed = wanted.used_bytes();
  }
  longer->AddBuffer(heap.index(), std::move(buffer));
  return longer;
}

std::shared_ptr<DeviceBuffer> StoredTensor::BufferOn(int device) const {
  absl::MutexLock lock(&mutex_);
  const auto found = buffers_.find(device);
  return found == buffers_.end() ? nullptr : found->second;
}

std::vector<int> StoredTensor::Devices() const {
  absl::MutexLock lock(&mutex_);
  std::vector<int> devices;
  devices.reserve(buffers_.size());
  for (const auto& [device, buffer] : buffers_) devices.push_back(device);
  return devices;
}

void StoredTensor::AddBuffer(int device, std::shared_ptr<DeviceBuffer> buffer) {
  absl::MutexLock lock(&mutex_);
  buffers_.insert({device, std::move(buffer)});
}

}  // namespace remul::server
