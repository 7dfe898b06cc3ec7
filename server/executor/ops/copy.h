#ifndef REMUL_SERVER_EXECUTOR_OPS_COPY_H_
#define REMUL_SERVER_EXECUTOR_OPS_COPY_H_

#include <memory>
#include <span>

#include "server/executor/ops/steps.h"
#include "server/job/cost.h"
#include "server/job/ops.h"

namespace remul::server {

// See steps.h.
Cost CostOf(const Copy& op, const DeviceTraits& traits);
bool CanMerge(const Copy& first, const Copy& other, Track track,
              const DeviceTraits& traits);
Copy Merge(std::span<const Copy* const> parts);
absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const Copy& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_COPY_H_
