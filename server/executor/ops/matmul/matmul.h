#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_MATMUL_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_MATMUL_H_

#include <memory>
#include <span>

#include "server/executor/ops/steps.h"
#include "server/job/cost.h"
#include "server/job/ops.h"

namespace remul::server {

// See steps.h.
Cost CostOf(const Matmul& op, const DeviceTraits& traits);
bool CanMerge(const Matmul& first, const Matmul& other, Track track,
              const DeviceTraits& traits);
Matmul Merge(std::span<const Matmul* const> parts);
absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const Matmul& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_MATMUL_H_
