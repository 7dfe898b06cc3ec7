#ifndef REMUL_SERVER_EXECUTOR_OPS_DISPATCH_H_
#define REMUL_SERVER_EXECUTOR_OPS_DISPATCH_H_

#include <memory>
#include <span>

#include "server/executor/ops/steps.h"
#include "server/job/cost.h"
#include "server/job/ops.h"

namespace remul::server {

// The functions of steps.h, for ops of any kind.

Cost EstimateCost(std::span<const Op> ops, const DeviceTraits& traits);
bool CanMergeOps(const Op& first, const Op& other, Track track,
                 const DeviceTraits& traits);
Op MergeOps(std::span<const Op* const> parts);
absl::StatusOr<std::unique_ptr<Steps>> CutOp(const Op& op,
                                             const DeviceTraits& traits,
                                             int64_t scratch_limit);

// Whether work of this length is small enough for the express track.
inline bool IsSmall(double seconds, const DeviceTraits& traits) {
  return seconds <= traits.step_seconds / 8;
}

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_DISPATCH_H_
