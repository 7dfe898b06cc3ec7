#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_ISSUE_TILE_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_ISSUE_TILE_H_

#include "absl/status/statusor.h"
#include "server/executor/ops/matmul/problem.h"
#include "server/executor/ops/steps.h"

namespace remul::server {

// Queues one tile: its panels up, its product, and its part of d down. Gives
// where that part lies on the device, which is complete once k has ended.
//
// `best` may be Shortlists of one entry for the tile's whole rows. If the
// product itself can fill those, it does, and gives no data.
absl::StatusOr<MatrixBatch> IssueTile(const MatmulProblem& problem,
                                      const Tiling& tiling, const Tile& tile,
                                      AlgorithmChoice& choice,
                                      StepContext& context,
                                      std::byte* best = nullptr);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_ISSUE_TILE_H_
