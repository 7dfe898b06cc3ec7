#include "server/store/stored_tensor.h"

#include <algorithm>
#include <chrono>

#include "common/status_macros.h"

namespace remul::server {
namespace {

// Products count on the zeros after such a tensor's last row, so no longer
// tensor may have rows there.
bool HasZeroRows(const PaddedLayout& padded) {
  return padded.zero_tail() && padded.bytes() > padded.used_bytes();
}

}  // namespace

absl::Status StoredTensor::Allocate(Tenant tenant, DeviceHeap& heap,
                                    ReplicasInUse in_use) {
  const int64_t bytes = padded_.bytes();
  REMUL_ASSIGN_OR_RETURN(
      buffer_, may_grow_ ? heap.AllocateGrowable(tenant, bytes,
                                                 padded_.used_bytes(), in_use)
                         : heap.AllocateTensor(tenant, bytes, in_use));
  home_ = heap.index();
  return absl::OkStatus();
}

absl::StatusOr<StoredTensor::Extension> StoredTensor::Extend(
    Layout layout, Tenant tenant, DeviceHeap& heap) const {
  // A later append may write the rows after its last, so they are not zero.
  const bool grows = layout.elements() > layout_.elements();
  auto longer = std::make_shared<StoredTensor>(
      std::move(layout), heap.device().traits().alignment,
      /*zero_tail=*/!grows && padded_.zero_tail());
  longer->home_ = home_;
  const std::shared_ptr<DeviceBuffer> shared =
      grows && HasZeroRows(padded_)
          ? heap.AliasFirstPages(buffer_, padded_.used_bytes())
          : buffer_;
  const int64_t bytes = longer->padded_.bytes();
  if (shared == nullptr || !DeviceHeap::CanGrow(*shared, bytes)) {
    REMUL_ASSIGN_OR_RETURN(longer->buffer_,
                           heap.AllocateGrowing(tenant, bytes));
    return Extension{std::move(longer)};
  }
  REMUL_ASSIGN_OR_RETURN(longer->buffer_, heap.Grow(tenant, shared, bytes));
  const int64_t row_bytes = padded_.pitch() * SizeOf(layout_.dtype());
  return Extension{std::move(longer),
                   std::min(padded_.rows(), shared->size / row_bytes)};
}

bool StoredTensor::IsOn(int device) const {
  if (device == home_) return true;
  absl::MutexLock lock(&mutex_);
  const auto slot = replicas_.find(device);
  return slot != replicas_.end() && !slot->second.shared.expired();
}

std::vector<int> StoredTensor::Devices() const {
  std::vector<int> devices;
  if (allocated()) devices.push_back(home_);
  absl::MutexLock lock(&mutex_);
  for (const auto& [device, slot] : replicas_) {
    if (slot.filled != nullptr) devices.push_back(device);
  }
  std::sort(devices.begin(), devices.end());
  return devices;
}

absl::StatusOr<std::shared_ptr<Replica>> StoredTensor::ReplicaOn(
    DeviceHeap& heap, Tenant tenant, ReplicasInUse in_use) {
  absl::MutexLock making(&making_replica_);
  if (auto replica = FindReplica(heap.index())) return replica;
  REMUL_ASSIGN_OR_RETURN(auto buffer,
                         heap.AllocateReplica(tenant, padded_.bytes(), in_use));
  // Under the lock, so that an eviction finds it in its slot.
  absl::MutexLock lock(&mutex_);
  auto replica =
      heap.replicas().Add(tenant, shared_from_this(), std::move(buffer));
  replicas_[heap.index()].shared = replica;
  delay_ = 0;
  return replica;
}

bool StoredTensor::NoteDelay(double seconds, double enough, Time now) {
  // Losses of under a hundredth of the time are forgotten.
  const std::chrono::duration<double> memory(std::max(100 * enough, 1.0));
  absl::MutexLock lock(&mutex_);
  if (delay_ == 0 || now - delayed_since_ > memory) {
    delay_ = 0;
    delayed_since_ = now;
  }
  // A call loses no more than its own length, or else a tensor that is seldom
  // used would be copied for being beside one that is.
  delay_ += std::min(seconds, call_seconds_.load(std::memory_order_relaxed));
  return delay_ >= enough;
}

void StoredTensor::KeepReplica(const std::shared_ptr<Replica>& replica) {
  // Freed once the lock is released.
  std::shared_ptr<Replica> present;
  absl::MutexLock lock(&mutex_);
  ReplicaSlot& slot = replicas_[replica->device()];
  present = slot.shared.lock();
  if (present == replica) slot.filled = replica;
}

void StoredTensor::DropReplica(const Replica& replica) {
  splits_.Drop(replica);
  // Freed once the lock is released.
  std::shared_ptr<Replica> present;
  absl::MutexLock lock(&mutex_);
  ReplicaSlot& slot = replicas_[replica.device()];
  present = slot.shared.lock();
  if (present.get() != &replica) return;
  slot = {};
  delay_ = 0;
}

std::shared_ptr<Replica> StoredTensor::FindReplica(int device) const {
  absl::MutexLock lock(&mutex_);
  const auto slot = replicas_.find(device);
  return slot == replicas_.end() ? nullptr : slot->second.shared.lock();
}

}  // namespace remul::server
