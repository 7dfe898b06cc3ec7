#ifndef REMUL_SERVER_EXECUTOR_OPS_SEARCH_H_
#define REMUL_SERVER_EXECUTOR_OPS_SEARCH_H_

#include <memory>
#include <span>

#include "server/executor/ops/steps.h"
#include "server/job/cost.h"
#include "server/job/ops.h"

namespace remul::server {

// See steps.h.
Cost CostOf(const Search& op, const DeviceTraits& traits);
bool CanMerge(const Search& first, const Search& other, Track track,
              const DeviceTraits& traits);
Search Merge(std::span<const Search* const> parts);
absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const Search& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_SEARCH_H_
