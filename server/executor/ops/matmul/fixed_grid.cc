// How a deterministic product is cut. Its bits follow from its tiles, so those
// form a grid that depends on its shape alone. How many tiles a block has, and
// which operands are in windows, may then follow the layouts and the load.

#include <algorithm>

#include "common/layout.h"
#include "server/core/limits.h"
#include "server/executor/ops/matmul/emulation.h"
#include "server/executor/ops/matmul/tiler.h"

namespace remul::server {
namespace {

// The windows of one tile.
constexpr int64_t kMostTileBytes = 128 * kMiB;

}  // namespace

Tiling Tiler::ChooseGrid() {
  tiling_.single_copies = true;
  tiling_.batch = EvenCut(batch_, kLargestBatch, 1);
  tiling_.rows = EvenCut(m_, kLongestSide, tiling_.row_multiple);
  tiling_.cols = EvenCut(
      n_,
      std::min(consumer_ != nullptr ? consumer_->most_cols : n_, kLongestSide),
      tiling_.col_multiple);
  tiling_.depth = EvenCut(k_, kLongestSide, tiling_.depth_multiple);
  // A cut of k costs more where it takes a second pass over the result.
  const int64_t deepest =
      inputs_.result_type == tiling_.sums.dtype && !inputs_.has_epilogue() ? 2
                                                                           : 4;
  while (true) {
    const double elements =
        Real(tiling_.batch) * Real(tiling_.rows) * Real(tiling_.cols);
    const double seconds =
        elements * (times_.arithmetic / Real(inputs_.elements()) *
                        Real(tiling_.depth) / Real(k_) +
                    element_seconds_) +
        times_.per_matrix * Real(tiling_.batch) / Real(batch_);
    tiling_.emulated = Emulates();
    const bool too_many =
        consumer_ != nullptr && elements > Real(consumer_->most_elements);
    if (!too_many && seconds <= traits_.step_seconds &&
        ScratchBytes() <= std::min(4 * step_link_bytes_, Real(kMostTileBytes)))
      break;
    const bool deep =
        !too_many &&
        tiling_.depth > deepest * std::max(tiling_.rows, tiling_.cols);
    if (!HalveBlock(deep)) break;
  }
  return tiling_;
}

absl::StatusOr<Tiling> Tiler::CutAlong(const Tiling& grid,
                                       int64_t scratch_limit) {
  tiling_.batch = grid.batch;
  tiling_.depth = grid.depth;
  tiling_.emulated = grid.emulated;
  tiling_.panel_rows = tiling_.grid_rows = grid.rows;
  tiling_.panel_cols = tiling_.grid_cols = grid.cols;
  // Larger blocks send their inputs less often.
  int64_t down = consumer_ != nullptr ? 1 : CeilDiv(m_, grid.rows);
  int64_t across = consumer_ != nullptr ? 1 : CeilDiv(n_, grid.cols);
  while (true) {
    tiling_.rows = std::min(m_, down * grid.rows);
    tiling_.cols = std::min(n_, across * grid.cols);
    const double bytes = ScratchBytes();
    if (bytes <= Real(scratch_limit) &&
        std::max(tiling_.rows, tiling_.cols) <= kLongestSide)
      return tiling_;
    if (across > 1 && (down == 1 || tiling_.cols >= tiling_.rows)) {
      across = CeilDiv(across, 2);
    } else if (down > 1) {
      down = CeilDiv(down, 2);
    } else if (std::exchange(tiling_.single_copies, true)) {
      return TooLittleScratch(Whole(bytes), scratch_limit);
    }
  }
}

}  // namespace remul::server
