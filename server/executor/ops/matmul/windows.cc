// Where a product's windows lie in its scratch.

#include "common/layout.h"
#include "server/executor/ops/matmul/emulation.h"
#include "server/executor/ops/matmul/tiler.h"

namespace remul::server {

double Tiler::LayOutWindows() {
  const bool loops = !problem_.loops.empty();
  const bool cut_batch = tiling_.batch < batch_;
  const bool cut_rows = tiling_.rows < m_;
  const bool cut_cols = tiling_.cols < n_;
  const bool cut_depth = tiling_.depth < k_;
  const int64_t rows = RoundUp(tiling_.rows, tiling_.row_multiple);
  const int64_t cols = RoundUp(tiling_.cols, tiling_.col_multiple);
  const int64_t depth = RoundUp(tiling_.depth, tiling_.depth_multiple);
  double total = 0;
  const auto lay_out = [&](Access& access, bool batched, int64_t height,
                           int64_t width, bool changes = false) {
    if (!access.windowed) return;
    access.matrix.leading = access.matrix.column_major ? height : width;
    access.matrix.batch_stride = batched ? height * width : 0;
    access.copies = changes && !tiling_.single_copies ? 2 : 1;
    access.copy_bytes =
        RoundUp(Whole(Real(batched ? tiling_.batch : 1) * Real(height) *
                      Real(width) * Real(SizeOf(access.dtype))),
                256);
    access.offset = total == 0 ? 0 : Whole(total);
    total += access.copies * Real(access.copy_bytes);
  };
  const auto batched = [](const std::optional<MatrixBatch>& operand) {
    return operand && operand->stride[kBatch] != 0;
  };
  const bool batched_a = inputs_.a.stride[kBatch] != 0;
  const bool batched_b = inputs_.b.stride[kBatch] != 0;
  tiling_.sums.windowed =
      always_sums_ ||
      (cut_depth &&
       (inputs_.result_type != tiling_.sums.dtype || inputs_.has_epilogue()));
  lay_out(tiling_.a, batched_a, rows, depth,
          loops || (cut_batch && batched_a) || cut_rows || cut_depth);
  lay_out(tiling_.b, batched_b, depth, cols,
          loops || (cut_batch && batched_b) || cut_cols || cut_depth);
  // A consumer is on the product's own stream, so no copy overlaps it.
  const bool moves_d = problem_.d != nullptr || inputs_.c;
  lay_out(tiling_.d, batch_ > 1, rows, cols,
          moves_d && (loops || cut_batch || cut_rows || cut_cols));
  lay_out(tiling_.sums, batch_ > 1, rows, cols);
  lay_out(tiling_.bias, batched(inputs_.bias), 1, cols);
  lay_out(tiling_.row_scale, batched(inputs_.row_scale), rows, 1);
  lay_out(tiling_.col_scale, batched(inputs_.col_scale), 1, cols);
  if (tiling_.emulated) {
    tiling_.emulator_offset = total == 0 ? 0 : Whole(total);
    total += Real(EmulatedPart(inputs_, tiling_).scratch_bytes());
  }
  tiling_.scratch_bytes = total == 0 ? 0 : Whole(total);
  return total;
}

double Tiler::ScratchBytes() {
  const double windows = LayOutWindows();
  return windows +
         (consumer_ != nullptr ? Real(consumer_->scratch_bytes(tiling_)) : 0);
}

bool Tiler::Emulates() const {
  return inputs_.options.emulated &&
         EmulatedPart(inputs_, tiling_).Speedup(traits_) > 1;
}

}  // namespace remul::server
