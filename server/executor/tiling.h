#ifndef REMUL_SERVER_EXECUTOR_TILING_H_
#define REMUL_SERVER_EXECUTOR_TILING_H_

#include <cstdint>
#include <limits>

#include "absl/status/statusor.h"
#include "server/backend/device.h"
#include "server/executor/access.h"
#include "server/job/job.h"

namespace remul::server {

// How a product is cut. A *block* is as much of it as its windows hold, and is
// usually all of it. A block's inputs arrive in *panels*: rows of a, columns of
// b. Each panel makes a strip of d computable, which is done in *tiles* of one
// step each.
struct Tiling : Accesses {
  // A block's sizes.
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t cols = 1;
  int64_t depth = 1;
  // The most depth of a block at the start of k.
  int64_t first_depth = std::numeric_limits<int64_t>::max();

  int64_t panel_rows = 1;
  int64_t panel_cols = 1;
  // How many times as fast as a's share of the block b's arrives.
  int64_t b_lead = 1;
  // How many tiles the last strip makes at least. Nothing hides the download of
  // the last.
  int64_t last_strip_tiles = 1;

  // The most elements of one matrix of d in a tile, and along one of its sides.
  int64_t tile_area = 1;
  int64_t tile_side = 1;

  // For each row of a selection.
  int lists = 0;
  int64_t scratch_bytes = 0;
};

// The size of the fewest equal parts of `size` that are at most `limit`, as a
// multiple of `multiple`; or `size`, if it needs no cut.
int64_t EvenCut(int64_t size, int64_t limit, int64_t multiple);

// Cuts a product so that its windows fit in `scratch_limit` bytes and a tile
// takes about a step. RESOURCE_EXHAUSTED if the smallest block does not fit. A
// deterministic product is cut by its shape, types and options alone.
absl::StatusOr<Tiling> ChooseTiling(const Product& product,
                                    const DeviceTraits& traits,
                                    int64_t scratch_limit);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_TILING_H_
