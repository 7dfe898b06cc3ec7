#include "server/store/device_heap.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/retry.h"
#include "common/status_macros.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

// Tiles larger than fit in this gain nothing.
constexpr int64_t kMostScratch = 4 * kGiB;
constexpr int64_t kLeastUsable = kMiB;
// A tensor is mapped from this size on. Until it is appended to, it must also
// have so many pages that little is lost by rounding up.
constexpr int64_t kLeastMapped = kMiB;
constexpr int64_t kLeastPages = 8;
// When addresses run short, they go to tensors of this share of the limit.
constexpr int64_t kLargeShare = 256;
constexpr int64_t kRetryMs = 5;
// Longer than clients wait between retries.
constexpr std::chrono::seconds kPromiseTime(3);

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceHeap>> DeviceHeap::Create(
    Device& device, Options options, Budget& budget,
    const DropObserver& before_drop) {
  if (options.bytes == 0) options.bytes = device.traits().memory_bytes;
  const int index = options.index;
  const int64_t bytes = options.bytes;
  const int64_t workspace = device.traits().own_bytes();
  const int64_t usable = bytes - workspace;
  if (usable < kLeastUsable) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--device-memory is %d bytes but device %d needs at least %d", bytes,
        index, workspace + kLeastUsable));
  }
  const int64_t express = std::min(kMostExpressScratch, usable / 16);
  std::unique_ptr<DeviceHeap> heap(
      new DeviceHeap(device, options, budget, before_drop));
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

DeviceHeap::BufferOr DeviceHeap::AllocateTensor(Tenant tenant, int64_t bytes,
                                                ReplicasInUse in_use) {
  REMUL_ASSIGN_OR_RETURN(Budget::Reservation numbered,
                         budget_.Reserve(tensor_count_, tenant, 1));
  REMUL_ASSIGN_OR_RETURN(auto buffer, CountTensorBytes(tenant, bytes, in_use));
  buffer->numbered = std::move(numbered);
  return WithMemory(std::move(buffer));
}

DeviceHeap::BufferOr DeviceHeap::AllocateReplica(Tenant tenant, int64_t bytes,
                                                 ReplicasInUse in_use) {
  if (PromisedBytes() > 0 && bytes > ReplicaRoom(tenant)) {
    return WithRetryMs(
        absl::ResourceExhaustedError(absl::StrFormat(
            "a copy on device %d needs %d bytes, but that memory is kept for a "
            "tensor that is being stored; try again later",
            index(), bytes)),
        kRetryMs);
  }
  REMUL_ASSIGN_OR_RETURN(auto buffer, Count(tenant, bytes, in_use));
  return WithMemory(std::move(buffer));
}

DeviceHeap::BufferOr DeviceHeap::AllocateScratch(Tenant tenant, int64_t bytes) {
  auto buffer = std::make_shared<DeviceBuffer>();
  buffer->size = bytes;
  // Up to the limit, it is only other scratch that can be in the way.
  REMUL_ASSIGN_OR_RETURN(buffer->counted,
                         bytes <= reserved_scratch_ || bytes <= ScratchLimit()
                             ? budget_.Reserve(all_, tenant, bytes)
                             : ReserveByEvicting(all_, tenant, bytes, {}));
  return WithMemory(std::move(buffer));
}

DeviceHeap::BufferOr DeviceHeap::AllocateGrowable(Tenant tenant, int64_t bytes,
                                                  int64_t used_bytes,
                                                  ReplicasInUse in_use) {
  if (bytes >= kLeastPages * device_.traits().page_bytes) {
    BufferOr buffer = TryMapping(tenant, bytes, used_bytes, in_use);
    if (!buffer.ok() || *buffer != nullptr) return buffer;
  }
  return AllocateTensor(tenant, bytes, in_use);
}

DeviceHeap::BufferOr DeviceHeap::AllocateGrowing(Tenant tenant, int64_t bytes) {
  BufferOr buffer = TryMapping(tenant, bytes, bytes, {});
  if (!buffer.ok() || *buffer != nullptr) return buffer;
  // Growing by a share of the size keeps a run of appends linear in time.
  return AllocateTensor(
      tenant, bytes + std::clamp<int64_t>((TensorRoom(tenant) - bytes) / 2, 0,
                                          bytes / 4));
}

bool DeviceHeap::CanGrow(const DeviceBuffer& buffer, int64_t bytes) {
  return bytes <= buffer.size ||
         (buffer.range != nullptr && buffer.range->end == buffer.size &&
          bytes <= buffer.range->capacity);
}

DeviceHeap::BufferOr DeviceHeap::Grow(
    Tenant tenant, const std::shared_ptr<DeviceBuffer>& buffer, int64_t bytes,
    ReplicasInUse in_use) {
  if (bytes <= buffer->size) return buffer;
  const int64_t more =
      RoundUp(bytes, device_.traits().page_bytes) - buffer->size;
  REMUL_ASSIGN_OR_RETURN(auto longer, CountTensorBytes(tenant, more, in_use));
  TrimCache();
  REMUL_ASSIGN_OR_RETURN(MappedPages added,
                         mapper_.Map(buffer->data() + buffer->size, more));
  longer->size = buffer->size + more;
  longer->range = buffer->range;
  longer->range->end = longer->size;
  longer->shorter = buffer;
  longer->added = std::make_unique<MappedPages>(std::move(added));
  return longer;
}

std::shared_ptr<DeviceBuffer> DeviceHeap::AliasFirstPages(
    const std::shared_ptr<DeviceBuffer>& buffer, int64_t used_bytes) {
  const std::shared_ptr<DeviceBuffer>& first = buffer->shorter;
  if (first == nullptr || first->size > used_bytes || device_.traits().is_host)
    return nullptr;
  auto range = mapper_.Alias(*first->range);
  if (!range.ok()) return nullptr;
  auto alias = std::make_shared<DeviceBuffer>();
  alias->size = first->size;
  alias->range = *std::move(range);
  alias->shorter = first;
  return alias;
}

int64_t DeviceHeap::ScratchLimit() const {
  return std::min(kMostScratch, Size() - device_.traits().own_bytes() -
                                    express_scratch_->size -
                                    budget_.Used(tensors_));
}

int64_t DeviceHeap::TensorRoom(Tenant tenant) const {
  return budget_.Room(tensors_, tenant);
}
int64_t DeviceHeap::ReplicaRoom(Tenant tenant) const {
  return TensorRoom(tenant) - PromisedBytes();
}
int64_t DeviceHeap::TensorRoomByEvicting(Tenant tenant) const {
  return RoomByEvicting(tensors_, tenant, {});
}
int64_t DeviceHeap::TensorBytes(Tenant tenant) const {
  return budget_.Used(tensors_, tenant);
}
std::optional<int64_t> DeviceHeap::TensorQuota(Tenant tenant) const {
  return budget_.Quota(tensors_, tenant);
}
int64_t DeviceHeap::Size() const { return budget_.Limit(all_); }
int64_t DeviceHeap::Used() const { return budget_.Used(all_); }

int64_t DeviceHeap::RoomByEvicting(Budget::Account account, Tenant tenant,
                                   ReplicasInUse in_use) const {
  // These first, so that a replica that is freed meanwhile is not missed.
  const int64_t anyones = replicas_.Bytes(std::nullopt, in_use);
  const int64_t own = replicas_.Bytes(tenant, in_use);
  return std::min(
      budget_.Room(account) + anyones,
      budget_.Limit(account, tenant) - budget_.Used(account, tenant) + own);
}

absl::StatusOr<Budget::Reservation> DeviceHeap::ReserveByEvicting(
    Budget::Account account, Tenant tenant, int64_t bytes,
    ReplicasInUse in_use) {
  while (true) {
    auto counted = budget_.Reserve(account, tenant, bytes);
    if (counted.ok() || bytes > RoomByEvicting(account, tenant, in_use))
      return counted;
    const bool over_quota =
        budget_.Used(account, tenant) + bytes > budget_.Limit(account, tenant);
    if (!replicas_.EvictOne(over_quota ? std::optional(tenant) : std::nullopt,
                            in_use))
      return WithRetryMs(counted.status(), kRetryMs);
  }
}

int64_t DeviceHeap::PromisedBytes() const {
  const int64_t bytes = promised_bytes_;
  return bytes > 0 && Clock::now() < promised_until_.load() ? bytes : 0;
}

DeviceHeap::BufferOr DeviceHeap::CountTensorBytes(Tenant tenant, int64_t bytes,
                                                  ReplicasInUse in_use) {
  BufferOr buffer = Count(tenant, bytes, in_use);
  if (buffer.ok()) {
    if (promised_bytes_ == bytes) promised_bytes_ = 0;
  } else if (RetryMs(buffer.status()) > 0 && bytes >= PromisedBytes()) {
    promised_until_ = Clock::now() + kPromiseTime;
    promised_bytes_ = bytes;
  }
  return buffer;
}

DeviceHeap::BufferOr DeviceHeap::Count(Tenant tenant, int64_t bytes,
                                       ReplicasInUse in_use) {
  auto buffer = std::make_shared<DeviceBuffer>();
  buffer->size = bytes;
  REMUL_ASSIGN_OR_RETURN(buffer->counted_as_tensor,
                         ReserveByEvicting(tensors_, tenant, bytes, in_use));
  auto counted = budget_.Reserve(all_, tenant, bytes);
  // Then running jobs have more scratch than is set aside for them.
  if (!counted.ok()) return WithRetryMs(counted.status(), kRetryMs);
  buffer->counted = *std::move(counted);
  return buffer;
}

DeviceHeap::BufferOr DeviceHeap::WithMemory(
    std::shared_ptr<DeviceBuffer> buffer) {
  if (buffer->size == 0) return buffer;
  TrimCache();
  absl::StatusOr<DeviceResource> memory = device_.Allocate(buffer->size);
  if (!memory.ok() && mapper_.cached_bytes() > 0) {
    mapper_.FreeCached();
    memory = device_.Allocate(buffer->size);
  }
  REMUL_ASSIGN_OR_RETURN(buffer->memory, std::move(memory));
  return buffer;
}

DeviceHeap::BufferOr DeviceHeap::TryMapping(Tenant tenant, int64_t bytes,
                                            int64_t split,
                                            ReplicasInUse in_use) {
  const int64_t page = device_.traits().page_bytes;
  if (page == 0 || bytes < kLeastMapped) return nullptr;
  const int64_t limit = budget_.Limit(tensors_, tenant);
  if (bytes > limit || (bytes < limit / kLargeShare && mapper_.crowded()))
    return nullptr;
  const auto map = [&]() -> BufferOr {
    const int64_t first =
        split < bytes ? split / page * page : RoundUp(bytes, page);
    REMUL_ASSIGN_OR_RETURN(Budget::Reservation numbered,
                           budget_.Reserve(tensor_count_, tenant, 1));
    REMUL_ASSIGN_OR_RETURN(auto buffer,
                           CountTensorBytes(tenant, first, in_use));
    buffer->numbered = std::move(numbered);
    REMUL_ASSIGN_OR_RETURN(buffer->range,
                           mapper_.NewRange(RoundUp(limit, page), first));
    return Grow(tenant, buffer, bytes, in_use);
  };
  BufferOr buffer = map();
  if (buffer.ok() || RetryMs(buffer.status()) > 0) return buffer;
  return nullptr;
}

void DeviceHeap::TrimCache() {
  const int64_t cached = mapper_.cached_bytes();
  if (cached > 0 && cached > budget_.Room(all_)) mapper_.FreeCached();
}

}  // namespace remul::server
