#ifndef REMUL_SERVER_EXECUTOR_PLAN_CACHE_H_
#define REMUL_SERVER_EXECUTOR_PLAN_CACHE_H_

#include <atomic>
#include <cstddef>
#include <deque>
#include <list>
#include <memory>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/core/gemm_desc.h"
#include "server/executor/tuned_plans.h"

namespace remul::server {

// The algorithm of one product. It is chosen for the shape of its first tile,
// and a tile of any other shape gets the first, so that one index tells all.
struct AlgorithmChoice {
  std::optional<GemmShape> shape;
  int algorithm = 0;
};

// For GemmShape. A deterministic product's must not follow --workspace.
int64_t WorkspaceBytes(const DeviceTraits& traits, bool deterministic);

// One device's plans, for the shapes that it ran last, and which of those are
// worth tuning.
class PlanCache {
 public:
  // The plan is valid until the next call.
  struct Planned {
    const GemmPlan* plan;
    int algorithm;
  };

  PlanCache(Device& device, std::shared_ptr<TunedPlans> tuned,
            size_t capacity = 4096)
      : device_(device), tuned_(std::move(tuned)), capacity_(capacity) {}

  // For a tile of a product. `choice` starts empty with each product.
  absl::StatusOr<Planned> Get(const GemmShape& shape,
                              const GemmOptions& options,
                              AlgorithmChoice& choice);

  // How often a plan was there, and how often it had to be made. Thread-safe.
  uint64_t hits() const { return hits_; }
  uint64_t misses() const { return misses_; }

  // How often tuning has chosen another algorithm than the first.
  uint64_t improvements() const { return improvements_; }

  // How many hot shapes wait to be tuned. Thread-safe.
  int waiting() const { return waiting_; }
  // The one that has waited longest, and its plan. These require waiting() > 0.
  const GemmShape& hottest() const { return hot_.front(); }
  absl::StatusOr<const GemmPlan*> PlanOfHottest();
  // Ends its wait, with its quickest algorithm if it could be timed.
  void FinishHottest(std::optional<int> algorithm);

 private:
  struct Entry {
    GemmShape shape;
    std::unique_ptr<GemmPlan> plan;
    int best = 0;
    // How many more uses make it hot. 0 once it is tuned, or cannot be.
    int uses_left = 0;
  };

  absl::StatusOr<Entry*> Find(const GemmShape& shape);
  // Takes up what has been found before, perhaps on another device.
  bool LoadTuned(Entry& entry) const;
  void CountUse(Entry& entry);

  Device& device_;
  const std::shared_ptr<TunedPlans> tuned_;
  const size_t capacity_;
  // The most recently used first.
  std::list<Entry> entries_;
  absl::flat_hash_map<GemmShape, std::list<Entry>::iterator> by_shape_;
  std::deque<GemmShape> hot_;
  uint64_t improvements_ = 0;
  std::atomic<int> waiting_ = 0;
  std::atomic<uint64_t> hits_ = 0;
  std::atomic<uint64_t> misses_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_PLAN_CACHE_H_
