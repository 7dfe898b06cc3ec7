#include "server/executor/plan_cache.h"

#include <algorithm>

#include "common/status_macros.h"
#include "server/core/limits.h"

namespace remul::server {
namespace {

constexpr int kUsesUntilHot = 8;
constexpr size_t kMostHotShapes = 256;

}  // namespace

int64_t WorkspaceBytes(const DeviceTraits& traits, bool deterministic) {
  return deterministic ? std::min(traits.workspace_bytes, kLeastWorkspaceBytes)
                       : traits.workspace_bytes;
}

absl::StatusOr<PlanCache::Planned> PlanCache::Get(const GemmShape& shape,
                                                  const GemmOptions& options,
                                                  AlgorithmChoice& choice) {
  REMUL_ASSIGN_OR_RETURN(Entry * entry, Find(shape));
  if (!choice.shape) {
    choice.shape = shape;
    if (options.algorithm) {
      choice.algorithm = *options.algorithm < entry->plan->algorithms()
                             ? *options.algorithm
                             : 0;
    } else if (!options.deterministic) {
      CountUse(*entry);
      choice.algorithm = entry->best;
    }
  }
  return Planned{entry->plan.get(),
                 shape == *choice.shape ? choice.algorithm : 0};
}

absl::StatusOr<const GemmPlan*> PlanCache::PlanOfHottest() {
  REMUL_ASSIGN_OR_RETURN(const Entry* entry, Find(hottest()));
  return entry->plan.get();
}

void PlanCache::FinishHottest(std::optional<int> algorithm) {
  if (algorithm.value_or(0) != 0) ++improvements_;
  if (algorithm) tuned_->Add(device_.traits(), hottest(), *algorithm);
  if (const auto found = by_shape_.find(hottest()); found != by_shape_.end()) {
    found->second->best = algorithm.value_or(0);
    found->second->uses_left = 0;
  }
  hot_.pop_front();
  --waiting_;
}

absl::StatusOr<PlanCache::Entry*> PlanCache::Find(const GemmShape& shape) {
  if (const auto found = by_shape_.find(shape); found != by_shape_.end()) {
    entries_.splice(entries_.begin(), entries_, found->second);
    ++hits_;
    return &entries_.front();
  }
  ++misses_;
  REMUL_ASSIGN_OR_RETURN(auto plan, device_.Plan(shape));
  if (entries_.size() == capacity_) {
    by_shape_.erase(entries_.back().shape);
    entries_.pop_back();
  }
  Entry& entry = entries_.emplace_front(Entry{shape, std::move(plan)});
  by_shape_.emplace(shape, entries_.begin());
  if (entry.plan->algorithms() > 1 && !LoadTuned(entry))
    entry.uses_left = kUsesUntilHot;
  return &entry;
}

bool PlanCache::LoadTuned(Entry& entry) const {
  const std::optional<int> best = tuned_->Find(device_.traits(), entry.shape);
  if (!best || *best >= entry.plan->algorithms()) return false;
  entry.best = *best;
  return true;
}

void PlanCache::CountUse(Entry& entry) {
  if (entry.uses_left == 0 || hot_.size() == kMostHotShapes) return;
  --entry.uses_left;
  if (entry.uses_left > 0 || LoadTuned(entry)) return;
  hot_.push_back(entry.shape);
  ++waiting_;
}

}  // namespace remul::server
