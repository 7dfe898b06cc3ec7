#include "server/executor/plan_cache.h"

#include "common/status_macros.h"

namespace remul::server {

absl::StatusOr<const GemmPlan*> PlanCache::Get(const GemmShape& shape) {
  if (const auto found = by_shape_.find(shape); found != by_shape_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second.get();
  }
  REMUL_ASSIGN_OR_RETURN(auto plan, device_.Plan(shape));
  if (entries_.size() == capacity_) {
    by_shape_.erase(entries_.back().first);
    entries_.pop_back();
  }
  entries_.emplace_front(shape, std::move(plan));
  by_shape_.emplace(shape, entries_.begin());
  return entries_.front().second.get();
}

}  // namespace remul::server
