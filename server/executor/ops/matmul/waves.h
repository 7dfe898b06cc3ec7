#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_WAVES_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_WAVES_H_

#include "server/executor/tiles/tiling.h"

namespace remul::server {

// A GPU computes a tile in waves, of one part for each multiprocessor, and a
// tile's last wave takes as long when it is nearly empty. This gives the tiling
// the grid that takes the fewest waves. Its tiles may exceed `tile_area` by a
// quarter. The tiling's blocks arrive whole.
void FitToWaves(Tiling& tiling, int multiprocessors);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_WAVES_H_
