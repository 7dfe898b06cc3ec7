#ifndef REMUL_SERVER_EXECUTOR_OPS_PROGRAM_RUN_PROGRAM_H_
#define REMUL_SERVER_EXECUTOR_OPS_PROGRAM_RUN_PROGRAM_H_

#include <memory>
#include <span>

#include "server/executor/ops/steps.h"
#include "server/job/cost.h"
#include "server/job/ops.h"

namespace remul::server {

// See steps.h.
Cost CostOf(const RunProgram& op, const DeviceTraits& traits);
bool CanMerge(const RunProgram& first, const RunProgram& other, Track track,
              const DeviceTraits& traits);
RunProgram Merge(std::span<const RunProgram* const> parts);
absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const RunProgram& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_PROGRAM_RUN_PROGRAM_H_
