#ifndef REMUL_SERVER_EXECUTOR_TUNED_PLANS_H_
#define REMUL_SERVER_EXECUTOR_TUNED_PLANS_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/backend/device.h"

namespace remul::server {

// Names all that decides which algorithms a device lists.
std::string FamilyOf(const DeviceTraits& traits);
// The same, for Algorithm::family.
uint32_t FamilyNumberOf(const DeviceTraits& traits);

// Which algorithm was quickest for each shape that has been timed. Thread-safe.
class TunedPlans {
 public:
  // By FamilyOf, and then by a text that describes the shape.
  using Table = std::map<std::string, std::map<std::string, int>>;

  explicit TunedPlans(Table table = {}) : table_(std::move(table)) {}

  std::optional<int> Find(const DeviceTraits& traits,
                          const GemmShape& shape) const
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Does nothing once the device's family has very many.
  void Add(const DeviceTraits& traits, const GemmShape& shape, int algorithm)
      ABSL_LOCKS_EXCLUDED(mutex_);
  int64_t Count(const DeviceTraits& traits) const ABSL_LOCKS_EXCLUDED(mutex_);

  // How many have been added.
  uint64_t changes() const { return changes_; }
  Table Copy() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  mutable absl::Mutex mutex_;
  Table table_ ABSL_GUARDED_BY(mutex_);
  std::atomic<uint64_t> changes_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_TUNED_PLANS_H_
