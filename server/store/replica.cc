#include "server/store/replica.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "server/store/stored_tensor.h"

namespace remul::server {

Replica::Replica(ReplicaTable& table,
                 const std::shared_ptr<StoredTensor>& tensor,
                 std::shared_ptr<DeviceBuffer> buffer)
    : table_(table),
      tensor_(tensor),
      buffer_(std::move(buffer)),
      source_(tensor) {}

Replica::~Replica() {
  // In this order, the table never misses memory that is about to come free.
  buffer_.reset();
  table_.Remove(this);
}

int Replica::device() const { return table_.device(); }

std::shared_ptr<StoredTensor> Replica::Await(Waiter waiter) {
  absl::ReleasableMutexLock lock(&mutex_);
  if (!outcome_) {
    waiters_.push_back(std::move(waiter));
    return std::exchange(source_, nullptr);
  }
  const absl::Status outcome = *outcome_;
  lock.Release();
  waiter(outcome);
  return nullptr;
}

void Replica::Finish(const absl::Status& outcome) {
  filled_ = outcome.ok();
  if (const std::shared_ptr<StoredTensor> tensor = tensor_.lock()) {
    if (outcome.ok()) {
      tensor->KeepReplica(shared_from_this());
    } else {
      tensor->DropReplica(*this);
    }
  }
  absl::ReleasableMutexLock lock(&mutex_);
  outcome_ = outcome;
  std::vector<Waiter> waiters = std::exchange(waiters_, {});
  lock.Release();
  for (Waiter& waiter : waiters) waiter(outcome);
}

void Replica::ForgoFilling() {
  absl::MutexLock lock(&mutex_);
  source_.reset();
}

std::shared_ptr<Replica> ReplicaTable::Add(
    Tenant tenant, const std::shared_ptr<StoredTensor>& tensor,
    std::shared_ptr<DeviceBuffer> buffer) {
  const int64_t bytes = buffer->size;
  auto replica = std::make_shared<Replica>(*this, tensor, std::move(buffer));
  absl::MutexLock lock(&mutex_);
  entries_.emplace(replica.get(), Entry{tenant, bytes});
  bytes_[tenant] += bytes;
  return replica;
}

int64_t ReplicaTable::Bytes(std::optional<Tenant> tenant,
                            ReplicasInUse in_use) const {
  absl::MutexLock lock(&mutex_);
  int64_t total = 0;
  for (const auto& [owner, bytes] : bytes_)
    total += tenant.value_or(owner) == owner ? bytes : 0;
  for (const auto& replica : in_use) {
    const Entry& entry = entries_.at(replica.get());
    if (tenant.value_or(entry.tenant) == entry.tenant) total -= entry.bytes;
  }
  return total;
}

bool ReplicaTable::EvictOne(std::optional<Tenant> tenant,
                            ReplicasInUse in_use) {
  std::shared_ptr<const Replica> oldest;
  {
    absl::MutexLock lock(&mutex_);
    const Replica* found = nullptr;
    for (const auto& [replica, entry] : entries_) {
      if (entry.evicted || tenant.value_or(entry.tenant) != entry.tenant ||
          (found != nullptr && found->used_.load() <= replica->used_.load()) ||
          absl::c_any_of(in_use, [each = replica](const auto& used) {
            return used.get() == each;
          }))
        continue;
      found = replica;
    }
    if (found == nullptr) return false;
    entries_.at(found).evicted = true;
    oldest = found->weak_from_this().lock();
  }
  if (oldest == nullptr) return true;
  if (const std::shared_ptr<StoredTensor> tensor = oldest->tensor_.lock()) {
    // In this order, no call can be prepared with it afterwards.
    tensor->DropReplica(*oldest);
    before_drop_(tensor.get());
  }
  return true;
}

void ReplicaTable::Remove(const Replica* replica) {
  absl::MutexLock lock(&mutex_);
  const Entry entry = entries_.extract(replica).mapped();
  bytes_[entry.tenant] -= entry.bytes;
}

}  // namespace remul::server
