#ifndef REMUL_SERVER_EXECUTOR_ISSUE_TILE_H_
#define REMUL_SERVER_EXECUTOR_ISSUE_TILE_H_

#include <cstddef>

#include "absl/status/status.h"
#include "server/executor/plan_cache.h"
#include "server/executor/stages.h"
#include "server/executor/tile_cursor.h"

namespace remul::server {

// Queues one tile: its panels up, its product, and its part of d down.
// `scratch` is the start of the product's windows.
absl::Status IssueTile(const Product& product, const Tiling& tiling,
                       const Tile& tile, std::byte* scratch, Device& device,
                       PlanCache& plans, AlgorithmChoice& choice,
                       Stages& stages);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_ISSUE_TILE_H_
