#include "server/executor/ops/matmul/waves.h"

#include <cmath>

#include "common/layout.h"

namespace remul::server {
namespace {

// cuBLASLt's largest parts are half of a square with this side, either way up.
constexpr int64_t kSide = 256;
// What starting a tile costs, in waves.
constexpr double kStart = 0.05;
// How many sizes of a tile's side are tried.
constexpr int64_t kTries = 24;

double Waves(const Tiling& tiling, int64_t rows, int64_t cols,
             int multiprocessors) {
  const auto of_tile = [&](int64_t height, int64_t width) {
    if (height == 0 || width == 0) return 0.0;
    const int64_t parts = CeilDiv(height, kSide / 2) * CeilDiv(width, kSide);
    return Real(CeilDiv(parts, multiprocessors)) + kStart;
  };
  const auto of_strip = [&](int64_t height) {
    return Real(tiling.cols / cols) * of_tile(height, cols) +
           of_tile(height, tiling.cols % cols);
  };
  return Real(tiling.rows / rows) * of_strip(rows) +
         of_strip(tiling.rows % rows);
}

}  // namespace

void FitToWaves(Tiling& tiling, int multiprocessors) {
  const int64_t area = tiling.tile_area + tiling.tile_area / 4;
  const int64_t block = tiling.rows * tiling.cols;
  if (block <= tiling.tile_area ||
      std::max(tiling.rows, tiling.cols) > tiling.tile_side)
    return;
  // From half a square's side on, or from where a tile has all columns.
  const int64_t least =
      std::max(Whole(std::sqrt(Real(area)) / 2), area / tiling.cols / 2);
  const int64_t stride = RoundUp(CeilDiv(3 * least, kTries), kSide);
  double fewest = INFINITY;
  for (int64_t i = 0; i < kTries; ++i) {
    const int64_t rows =
        std::min(RoundUp(least, kSide) + i * stride, tiling.rows);
    const int64_t widest =
        area / rows >= tiling.cols ? tiling.cols : area / rows / kSide * kSide;
    for (int64_t cols = widest; cols > 0 && 2 * cols >= widest;
         cols = (cols - 1 - widest / kTries) / kSide * kSide) {
      const double waves = Waves(tiling, rows, cols, multiprocessors);
      if (waves >= fewest) continue;
      fewest = waves;
      tiling.grid_rows = rows;
      tiling.grid_cols = cols;
    }
    if (rows == tiling.rows || rows > 4 * least) break;
  }
}

}  // namespace remul::server
