#include "server/store/page_mapper.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "common/status_macros.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

constexpr size_t kMostCachedRanges = 2;
// Other programs want the host's memory back.
constexpr int64_t kMostCachedOnHost = 32 * kMiB;

}  // namespace

PageMapper::PageMapper(Device& device, int64_t memory_bytes,
                       int64_t address_bytes)
    : device_(device),
      addresses_(budget_.Open({.name = "addresses", .limit = address_bytes})),
      unmapped_bytes_(memory_bytes) {
  device_.LimitCache(memory_bytes);
}

bool PageMapper::crowded() const {
  return budget_.Used(addresses_) >= budget_.Limit(addresses_) / 4;
}

absl::StatusOr<std::shared_ptr<AddressRange>> PageMapper::NewRange(
    int64_t capacity, int64_t bytes) {
  std::unique_ptr<AddressRange> range = TakeCached(capacity, bytes);
  if (range == nullptr) {
    FreeCached();
    REMUL_ASSIGN_OR_RETURN(range, Reserve(capacity));
    REMUL_ASSIGN_OR_RETURN(range->first, Map(range->data(), bytes));
  }
  range->end = bytes;
  return std::shared_ptr<AddressRange>(
      range.release(), [this](AddressRange* dropped) {
        Cache(std::unique_ptr<AddressRange>(dropped));
      });
}

absl::StatusOr<std::shared_ptr<AddressRange>> PageMapper::Alias(
    const AddressRange& range) {
  REMUL_ASSIGN_OR_RETURN(std::shared_ptr<AddressRange> alias,
                         Reserve(range.capacity));
  alias->first = {range.first.size, range.first.pages};
  REMUL_ASSIGN_OR_RETURN(alias->first.mapping,
                         range.first.pages->MapAt(alias->data()));
  alias->end = range.first.size;
  return alias;
}

absl::StatusOr<MappedPages> PageMapper::Map(std::byte* address, int64_t bytes) {
  Count(bytes);
  auto pages = device_.AllocatePages(bytes);
  if (!pages.ok()) {
    Count(-bytes);
    return pages.status();
  }
  MappedPages mapped{bytes};
  mapped.pages.reset(pages->release(), [this, bytes](DevicePages* dropped) {
    delete dropped;
    Count(-bytes);
  });
  REMUL_ASSIGN_OR_RETURN(mapped.mapping, mapped.pages->MapAt(address));
  return mapped;
}

void PageMapper::FreeCached() {
  absl::MutexLock lock(&cache_mutex_);
  cache_.clear();
  cached_bytes_ = 0;
}

absl::StatusOr<std::unique_ptr<AddressRange>> PageMapper::Reserve(
    int64_t capacity) {
  auto range = std::make_unique<AddressRange>();
  range->capacity = capacity;
  REMUL_ASSIGN_OR_RETURN(
      range->counted, budget_.Reserve(addresses_, Tenant::kServer, capacity));
  REMUL_ASSIGN_OR_RETURN(range->addresses, device_.ReserveAddresses(capacity));
  return range;
}

std::unique_ptr<AddressRange> PageMapper::TakeCached(int64_t capacity,
                                                     int64_t bytes) {
  absl::MutexLock lock(&cache_mutex_);
  const auto found = absl::c_find_if(cache_, [&](const auto& range) {
    return range->capacity == capacity && range->first.size == bytes;
  });
  if (found == cache_.end()) return nullptr;
  std::unique_ptr<AddressRange> range = std::move(*found);
  cache_.erase(found);
  cached_bytes_ -= bytes;
  return range;
}

void PageMapper::Cache(std::unique_ptr<AddressRange> range) {
  if (device_.traits().is_host && range->first.size > kMostCachedOnHost) return;
  absl::MutexLock lock(&cache_mutex_);
  if (cache_.size() == kMostCachedRanges) {
    cached_bytes_ -= cache_.front()->first.size;
    cache_.erase(cache_.begin());
  }
  cached_bytes_ += range->first.size;
  cache_.push_back(std::move(range));
}

void PageMapper::Count(int64_t bytes) {
  absl::MutexLock lock(&count_mutex_);
  unmapped_bytes_ -= bytes;
  device_.LimitCache(unmapped_bytes_);
}

}  // namespace remul::server
