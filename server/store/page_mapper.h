#ifndef REMUL_SERVER_STORE_PAGE_MAPPER_H_
#define REMUL_SERVER_STORE_PAGE_MAPPER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/backend/device.h"
#include "server/store/budget.h"

namespace remul::server {

// Pages at an address.
struct MappedPages {
  int64_t size = 0;
  std::shared_ptr<DevicePages> pages;
  DeviceResource mapping;
};

// Reserved addresses with memory at their start, after which more can be
// mapped.
struct AddressRange {
  std::byte* data() const { return addresses.get(); }

  int64_t capacity = 0;
  // Where the last of its mappings ends.
  std::atomic<int64_t> end = 0;
  Budget::Reservation counted;
  DeviceResource addresses;
  MappedPages first;
};

// The part of a device's memory that can grow in place. Its user counts the
// bytes, and all sizes are multiples of the device's page. Thread-safe.
class PageMapper {
 public:
  // Keeps the device's own cache within what it leaves of `memory_bytes`, and
  // reserves no more than `address_bytes`.
  PageMapper(Device& device, int64_t memory_bytes, int64_t address_bytes);

  // Whether a quarter of its addresses are taken.
  bool crowded() const;

  // A range that starts with `bytes` of memory. Mapping is slow, so a range
  // that is dropped may be cached for an equal request.
  absl::StatusOr<std::shared_ptr<AddressRange>> NewRange(int64_t capacity,
                                                         int64_t bytes)
      ABSL_LOCKS_EXCLUDED(cache_mutex_);
  // Another range that starts with the same memory. Not on the host.
  absl::StatusOr<std::shared_ptr<AddressRange>> Alias(
      const AddressRange& range);
  // New memory at unused addresses of a range, which must outlive it.
  absl::StatusOr<MappedPages> Map(std::byte* address, int64_t bytes);

  int64_t cached_bytes() const { return cached_bytes_; }
  void FreeCached() ABSL_LOCKS_EXCLUDED(cache_mutex_);

 private:
  absl::StatusOr<std::unique_ptr<AddressRange>> Reserve(int64_t capacity);
  std::unique_ptr<AddressRange> TakeCached(int64_t capacity, int64_t bytes)
      ABSL_LOCKS_EXCLUDED(cache_mutex_);
  void Cache(std::unique_ptr<AddressRange> range)
      ABSL_LOCKS_EXCLUDED(cache_mutex_);
  // Notes that it holds `bytes` more, or fewer.
  void Count(int64_t bytes) ABSL_LOCKS_EXCLUDED(count_mutex_);

  Device& device_;
  Budget budget_;
  const Budget::Account addresses_;
  absl::Mutex count_mutex_;
  int64_t unmapped_bytes_ ABSL_GUARDED_BY(count_mutex_);
  std::atomic<int64_t> cached_bytes_ = 0;
  absl::Mutex cache_mutex_;
  // Oldest first.
  std::vector<std::unique_ptr<AddressRange>> cache_
      ABSL_GUARDED_BY(cache_mutex_);
};

}  // namespace remul::server

#endif  // REMUL_SERVER_STORE_PAGE_MAPPER_H_
