#include "server/store/split_cache.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "server/store/stored_tensor.h"

namespace remul::server {
namespace {

// A split is as large as its numbers. A training step splits a matrix in two
// ways, and padding adds a little.
constexpr int64_t kMostCopies = 3;
constexpr size_t kMostSplits = 1024;

}  // namespace

std::shared_ptr<KeptSplit> SplitSource::Find(const MatrixBatch& lines,
                                             bool of_b, int64_t bytes) const {
  const std::shared_ptr<StoredTensor> stored = tensor.lock();
  if (stored == nullptr) return nullptr;
  const KeptSplit::Key key{heap->index(),
                           (lines.data - data) / SizeOf(lines.dtype),
                           lines.size, lines.stride, of_b};
  if (auto found = stored->splits().Find(key)) return found;
  // It evicts nothing, and leaves as much again for tensors.
  if (2 * bytes > heap->ReplicaRoom(tenant)) return nullptr;
  auto buffer = heap->AllocateReplica(tenant, bytes, {});
  if (!buffer.ok()) return nullptr;
  return stored->splits().Add(key, stored, *heap, tenant, *std::move(buffer));
}

std::shared_ptr<KeptSplit> SplitCache::Find(const KeptSplit::Key& key) {
  absl::MutexLock lock(&mutex_);
  const auto found = absl::c_find_if(
      splits_, [&](const auto& split) { return split->key == key; });
  if (found == splits_.end()) return nullptr;
  (*found)->memory->MarkUsed();
  return *found;
}

std::shared_ptr<KeptSplit> SplitCache::Add(
    const KeptSplit::Key& key, const std::shared_ptr<StoredTensor>& tensor,
    DeviceHeap& heap, Tenant tenant, std::shared_ptr<DeviceBuffer> buffer) {
  int64_t room = kMostCopies * tensor->padded().bytes() - buffer->size;
  // Under the lock, so that an eviction finds it here.
  absl::MutexLock lock(&mutex_);
  for (size_t i = splits_.size(); i-- > 0;) {
    if (splits_[i]->key.device != key.device) continue;
    room -= splits_[i]->memory->buffer().size;
    if (room < 0 || splits_.size() - i >= kMostSplits)
      splits_.erase(splits_.begin() + static_cast<ptrdiff_t>(i));
  }
  auto memory = heap.replicas().Add(tenant, tensor, std::move(buffer));
  memory->ForgoFilling();
  return splits_.emplace_back(
      std::make_shared<KeptSplit>(KeptSplit{key, std::move(memory)}));
}

void SplitCache::Drop(const Replica& memory) {
  absl::MutexLock lock(&mutex_);
  std::erase_if(splits_, [&](const auto& split) {
    return split->memory.get() == &memory;
  });
}

}  // namespace remul::server
