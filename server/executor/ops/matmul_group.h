#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_GROUP_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_GROUP_H_

#include <memory>
#include <span>

#include "server/executor/ops/steps.h"
#include "server/job/cost.h"
#include "server/job/ops.h"

namespace remul::server {

Cost CostOf(const MatmulGroup& op, const DeviceTraits& traits);
bool CanMerge(const MatmulGroup& first, const MatmulGroup& other, Track track,
              const DeviceTraits& traits);
MatmulGroup Merge(std::span<const MatmulGroup* const> parts);
absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const MatmulGroup& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_GROUP_H_
