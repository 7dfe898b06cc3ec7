#ifndef REMUL_SERVER_EXECUTOR_OPS_MATMUL_TILER_H_
#define REMUL_SERVER_EXECUTOR_OPS_MATMUL_TILER_H_

#include <cstdint>

#include "server/backend/device.h"
#include "server/executor/ops/matmul/choose_tiling.h"
#include "server/executor/ops/matmul/cost.h"

namespace remul::server {

// How a block's transfers overlap with its product. More panels shorten the
// start and the end, when only one stream is busy, but make narrower copies and
// less efficient products. The figures are the best of a sweep on Hopper.
struct Overlap {
  int64_t row_panels;
  int64_t col_panels;
  int64_t b_lead;
  // k is cut too: a short part first, so that less has to arrive before the
  // device is fully busy, and then two long ones, the last to hide the
  // download.
  bool cuts_depth;
};
// The stages of ChooseTiling, which fill in one Tiling.
class Tiler {
 public:
  // `consumer` may be null.
  Tiler(const MatmulProblem& problem, const TileConsumer* consumer,
        const DeviceTraits& traits, bool all_windowed);

  absl::StatusOr<Tiling> Cut(int64_t scratch_limit);

  // fixed_grid.cc, for a deterministic product. The first gives a tiling whose
  // block is one tile, and the second makes blocks of such tiles.
  Tiling ChooseGrid();
  absl::StatusOr<Tiling> CutAlong(const Tiling& grid, int64_t scratch_limit);

 private:
  static constexpr int64_t kLongestSide = int64_t{1} << 30;

  // choose_tiling.cc
  // The largest block that can still be cut into tiles of a useful size.
  void ChooseBlock();
  // Halves the batch, or else the depth if `depth_first`, or else the longer
  // side. Returns false if the block is as small as it can be.
  bool HalveBlock(bool depth_first);
  // Bytes of an operand that one step may touch.
  double StepBytes(const MatrixBatch& matrices, const Access& access) const;

  // windows.cc. Returns the bytes that the windows take, without overflowing.
  double LayOutWindows();
  // The same, with what the consumer needs.
  double ScratchBytes();
  // Whether the present block is better emulated.
  bool Emulates() const;

  // panels.cc
  void ChooseOverlap();
  void ChoosePanels();
  // How many panels are worth making of so many steps of copying.
  static int64_t PanelsFor(double link_steps);

  const MatmulProblem& problem_;
  const MatmulInputs& inputs_;
  const TileConsumer* const consumer_;
  const DeviceTraits& traits_;
  const int64_t batch_;
  const int64_t m_;
  const int64_t n_;
  const int64_t k_;
  const double step_flops_;
  const double step_link_bytes_;
  const double step_memory_bytes_;
  Overlap overlap_{};
  Tiling tiling_;
  // Whether sums are needed however k is cut.
  const bool always_sums_;
  const MatmulTimes times_;
  // For each element of the result, after its sum.
  const double element_seconds_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_MATMUL_TILER_H_
