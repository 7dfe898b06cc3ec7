#ifndef REMUL_SERVER_EXECUTOR_PLAN_CACHE_H_
#define REMUL_SERVER_EXECUTOR_PLAN_CACHE_H_

#include <cstddef>
#include <list>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/backend/device.h"

namespace remul::server {

// One device's plans, for the shapes that it ran last.
class PlanCache {
 public:
  explicit PlanCache(Device& device, size_t capacity = 4096)
      : device_(device), capacity_(capacity) {}

  // The plan is valid until the next call.
  absl::StatusOr<const GemmPlan*> Get(const GemmShape& shape);

 private:
  using Entry = std::pair<GemmShape, std::unique_ptr<GemmPlan>>;

  Device& device_;
  const size_t capacity_;
  // The most recently used first.
  std::list<Entry> entries_;
  absl::flat_hash_map<GemmShape, std::list<Entry>::iterator> by_shape_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_PLAN_CACHE_H_
