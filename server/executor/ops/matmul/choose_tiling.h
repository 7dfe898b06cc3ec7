#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_CHOOSE_TILING_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_CHOOSE_TILING_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/executor/ops/matmul/problem.h"

namespace remul::server {

// What an op that uses a product's tiles in their window asks of their sizes.
struct TileConsumer {
  // In a block.
  int64_t most_elements;
  int64_t most_cols;
  // The most that it takes for each element.
  double element_seconds;
  // What it needs for a tiling's blocks, after the product's own scratch.
  absl::FunctionRef<int64_t(const Tiling&)> scratch_bytes;
};

// Cuts a product so that its windows fit in `scratch_limit` bytes and a tile
// takes about a step. RESOURCE_EXHAUSTED if the smallest block does not fit. A
// deterministic product is cut by its shape, types and options alone.
absl::StatusOr<Tiling> ChooseTiling(const MatmulProblem& problem,
                                    const DeviceTraits& traits,
                                    int64_t scratch_limit,
                                    const TileConsumer* consumer = nullptr);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_CHOOSE_TILING_H_
