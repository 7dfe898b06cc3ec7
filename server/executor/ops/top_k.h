#ifndef REMUL_SERVER_EXECUTOR_OPS_TOP_K_H_
#define REMUL_SERVER_EXECUTOR_OPS_TOP_K_H_

#include <memory>
#include <span>

#include "server/executor/ops/steps.h"
#include "server/job/cost.h"
#include "server/job/ops.h"

namespace remul::server {

// See steps.h.
Cost CostOf(const TopK& op, const DeviceTraits& traits);
bool CanMerge(const TopK& first, const TopK& other, Track track,
              const DeviceTraits& traits);
TopK Merge(std::span<const TopK* const> parts);
absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const TopK& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_TOP_K_H_
