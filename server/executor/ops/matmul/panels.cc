// How a block's inputs arrive, and how large its tiles are.

#include <algorithm>
#include <cmath>

#include "common/layout.h"
#include "server/executor/ops/matmul/tiler.h"
#include "server/executor/ops/matmul/waves.h"
#include "server/executor/traffic.h"

namespace remul::server {
namespace {

// A panel is worth a step of its own from this share of a full step.
constexpr double kLeastPanelShare = 1.0 / 48;

constexpr Overlap kLinkBound = {16, 2, 2, false};
constexpr Overlap kBalanced = {16, 8, 1, false};
constexpr Overlap kComputeBound = {4, 4, 1, true};

// Whether an operand crosses the link in panels.
bool Sends(const MatrixBatch& matrices, const Access& access) {
  return access.windowed && matrices.space == Space::kHost;
}

}  // namespace

int64_t Tiler::PanelsFor(double link_steps) {
  return Whole(link_steps / kLeastPanelShare / 3);
}

void Tiler::ChooseOverlap() {
  const double upload_bytes =
      (Sends(inputs_.a, tiling_.a) ? DistinctBytes(inputs_.a) : 0) +
      (Sends(inputs_.b, tiling_.b) ? DistinctBytes(inputs_.b) : 0);
  const double upload_steps = upload_bytes / step_link_bytes_;
  const double compute_steps =
      2 * Real(inputs_.elements()) * Real(k_) / step_flops_;
  if (compute_steps < 0.6 * upload_steps) {
    overlap_ = kLinkBound;
  } else if (upload_steps > 1 && compute_steps > 1.5 * upload_steps &&
             batch_ == 1 && !inputs_.has_epilogue() &&
             inputs_.result_type == tiling_.sums.dtype) {
    overlap_ = kComputeBound;
  } else {
    overlap_ = kBalanced;
  }
}

void Tiler::ChoosePanels() {
  const double batch = Real(tiling_.batch);
  const double line_bytes =
      batch * Real(tiling_.depth * SizeOf(inputs_.a.dtype));
  const double area = Real(tiling_.rows) * Real(tiling_.cols);
  const double d_bytes = batch * Real(SizeOf(inputs_.result_type));
  const bool sends_a = Sends(inputs_.a, tiling_.a);
  const bool sends_b = Sends(inputs_.b, tiling_.b);
  const bool sends_d = problem_.d != nullptr && Sends(*problem_.d, tiling_.d);
  const double sent = (sends_a ? line_bytes * Real(tiling_.rows) : 0) +
                      (sends_b ? line_bytes * Real(tiling_.cols) : 0) +
                      (sends_d ? d_bytes * area : 0);
  const int64_t panels = tiling_.batch > 1 || traits_.is_host
                             ? 1
                             : PanelsFor(sent / step_link_bytes_);
  const auto panel = [&](const MatrixBatch& input, const Access& access,
                         int64_t size, int64_t most, int64_t multiple) {
    // A thin operand is not worth cutting for the other's sake.
    const bool thin =
        line_bytes * Real(size) < kLeastPanelShare * step_link_bytes_;
    const int64_t share =
        Sends(input, access) && !thin
            ? std::max<int64_t>(
                  RoundUp(CeilDiv(size, std::min(panels, most)), 128), 256)
            : size;
    return EvenCut(
        size, std::min(share, Whole(StepBytes(input, access) / line_bytes)),
        multiple);
  };
  tiling_.panel_rows = panel(inputs_.a, tiling_.a, tiling_.rows,
                             overlap_.row_panels, tiling_.row_multiple);
  // With a on the device, b's panels are the only ones.
  tiling_.panel_cols =
      panel(inputs_.b, tiling_.b, tiling_.cols,
            tiling_.panel_rows < tiling_.rows ? overlap_.col_panels
                                              : overlap_.row_panels,
            tiling_.col_multiple);
  if (overlap_.cuts_depth) {
    tiling_.first_depth = RoundUp((k_ - 1) % tiling_.depth + 1, 128);
    // Its few panels are too large to wait for at the end.
    tiling_.last_strip_tiles = sends_d ? 4 : 1;
  }
  tiling_.b_lead = overlap_.b_lead;

  const double sum_seconds = times_.arithmetic / Real(inputs_.elements()) *
                             Real(tiling_.depth) / Real(k_);
  double tile_area = std::min(
      traits_.step_seconds / (batch * (sum_seconds + element_seconds_)),
      (problem_.d != nullptr ? StepBytes(*problem_.d, tiling_.d)
                             : step_memory_bytes_) /
          d_bytes);
  // Strips overlap the download by themselves; without them, tiles must.
  const bool strips = (sends_a && tiling_.panel_rows < tiling_.rows) ||
                      (sends_b && tiling_.panel_cols < tiling_.cols);
  if (sends_d && !strips)
    tile_area = std::min(
        tile_area,
        std::ceil(area / Real(std::min(panels, kBalanced.col_panels))));
  tiling_.tile_area = Whole(tile_area);
  tiling_.tile_side = Whole(step_memory_bytes_ / line_bytes);
  if (sent == 0 && !traits_.is_host && consumer_ == nullptr &&
      tiling_.batch == 1 && tiling_.panel_rows == tiling_.rows &&
      tiling_.panel_cols == tiling_.cols)
    FitToWaves(tiling_, traits_.multiprocessors);
}

}  // namespace remul::server
