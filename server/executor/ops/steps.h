#ifndef REMUL_SERVER_EXECUTOR_OPS_STEPS_H_
#define REMUL_SERVER_EXECUTOR_OPS_STEPS_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/executor/emulator.h"
#include "server/executor/ops/program/capture_cache.h"
#include "server/executor/plan_cache.h"
#include "server/executor/stages.h"

namespace remul::server {

// Each kind of Op has a header in this folder that declares four functions.
// Nothing else in the executor or the scheduler tells the kinds apart.
//
//   // All the work that it does. It is called once or twice for each job.
//   Cost CostOf(const Kind& op, const DeviceTraits& traits);
//
//   // Whether `other` can run as one op with `first`, on `track`. Given the
//   // same op twice, whether it can merge at all.
//   bool CanMerge(const Kind& first, const Kind& other, Track track,
//                 const DeviceTraits& traits);
//
//   // One op for two or more that CanMerge with the first. They outlive it.
//   Kind Merge(std::span<const Kind* const> parts);
//
//   // Lays out its scratch, within `scratch_limit` bytes, and cuts it into
//   // steps of about DeviceTraits::step_seconds. It queues nothing, and may be
//   // called again with another limit. `op` outlives the result. If it gives
//   // RESOURCE_EXHAUSTED on the express track, the run moves to the bulk one.
//   absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(
//       const Kind& op, const DeviceTraits& traits, int64_t scratch_limit);

// No run has more unfinished steps than this.
inline constexpr int kMostStepsInFlight = 6;

// What one step is given.
struct StepContext {
  Device& device;
  PlanCache& plans;
  CaptureCache& captures;
  // The run's. It has no block at an op's first step.
  Emulator& emulator;
  // The streams to queue its work on. An op's first step has begun a block.
  Stages& stages;
  // The op's own, aligned to 256 bytes. It holds anything at first. What one
  // step leaves there the next one finds, though perhaps at another address.
  std::byte* scratch;
  // The largest share of the op that the step should do, if it can be cut so.
  // It is below 1 only once steps have been measured to take too long.
  double most_share;
};

// An op on its way to the device.
class Steps {
 public:
  virtual ~Steps() = default;

  // A multiple of 256.
  virtual int64_t scratch_bytes() const = 0;
  // Whether all have been issued. There is at least one.
  virtual bool done() const = 0;
  // Queues the next step, and gives its share of the op's work, from 0 to 1.
  virtual absl::StatusOr<double> IssueNext(StepContext& context) = 0;
  // Which of its plan's algorithms computed a matrix product.
  virtual int algorithm() const { return 0; }
  // Once all have finished: a failure of that part alone, of those that were
  // merged. An op that was not merged is part 0.
  virtual absl::Status StatusOf(size_t /*part*/) const {
    return absl::OkStatus();
  }
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_STEPS_H_
