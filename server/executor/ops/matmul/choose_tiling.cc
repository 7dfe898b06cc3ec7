#include "server/executor/ops/matmul/choose_tiling.h"

#include <algorithm>
#include <cmath>

#include "common/layout.h"
#include "server/core/limits.h"
#include "server/executor/ops/matmul/access.h"
#include "server/executor/ops/matmul/emulation.h"
#include "server/executor/ops/matmul/tiler.h"
#include "server/executor/traffic.h"

namespace remul::server {
namespace {

constexpr int64_t kLeastLongDepth = 2048;
constexpr int64_t kBatchBlocks = 8;

// The host repacks element by element, far below its rate for a plain copy.
constexpr double kMostRepackedOnHost = 64 * kMiB;

// The operand as it would be if it were packed on the host.
MatrixBatch Canonical(MatrixBatch matrices, bool batched = true) {
  const auto [batch, rows, cols] = matrices.size;
  matrices.space = Space::kHost;
  matrices.stride = {batch > 1 && batched ? rows * cols : 0, cols, 1};
  return matrices;
}

MatmulInputs Canonical(MatmulInputs inputs) {
  inputs.a = Canonical(inputs.a);
  inputs.b = Canonical(inputs.b);
  for (auto* operand :
       {&inputs.c, &inputs.bias, &inputs.row_scale, &inputs.col_scale}) {
    if (*operand) *operand = Canonical(**operand, operand != &inputs.bias);
  }
  return inputs;
}

}  // namespace

Tiler::Tiler(const MatmulProblem& problem, const TileConsumer* consumer,
             const DeviceTraits& traits, bool all_windowed)
    : problem_(problem),
      inputs_(problem.inputs),
      consumer_(consumer),
      traits_(traits),
      batch_(inputs_.a.size[kBatch]),
      m_(inputs_.a.size[kRows]),
      n_(inputs_.b.size[kCols]),
      k_(inputs_.k()),
      step_flops_(traits.step_seconds * FlopsPerSecond(inputs_, traits)),
      step_link_bytes_(traits.step_seconds * traits.link_bytes_per_second),
      step_memory_bytes_(traits.step_seconds * traits.memory_bytes_per_second),
      tiling_{ChooseAccesses(problem, traits, all_windowed)},
      always_sums_(tiling_.sums.windowed),
      times_(MatmulTimes::Of(problem, tiling_, traits)),
      element_seconds_(times_.epilogue / Real(inputs_.elements()) +
                       (consumer != nullptr ? consumer->element_seconds : 0)) {}

absl::StatusOr<Tiling> Tiler::Cut(int64_t scratch_limit) {
  ChooseOverlap();
  ChooseBlock();
  while (true) {
    tiling_.emulated = Emulates();
    const double bytes = ScratchBytes();
    if (bytes <= Real(scratch_limit)) break;
    // How often the inputs are sent depends on a block's rows and columns
    // alone, so its depth goes first, for as long as products stay efficient.
    if (!HalveBlock(4 * tiling_.depth > std::max(tiling_.rows, tiling_.cols)))
      return TooLittleScratch(Whole(bytes), scratch_limit);
  }
  ChoosePanels();
  return tiling_;
}

double Tiler::StepBytes(const MatrixBatch& matrices,
                        const Access& access) const {
  const double bytes = (matrices.space == Space::kDevice ? step_memory_bytes_
                                                         : step_link_bytes_) /
                       Spread(matrices);
  return traits_.is_host && access.windowed
             ? std::min(bytes, kMostRepackedOnHost)
             : bytes;
}

void Tiler::ChooseBlock() {
  const double element = Real(SizeOf(inputs_.a.dtype));
  // With nothing to send, a tile had better fill a GPU than span all of k.
  const bool resident =
      !traits_.is_host && consumer_ == nullptr && times_.link == 0;
  const double side =
      std::min({resident ? 2048.0 : 512.0, std::cbrt(step_flops_ / 2),
                std::sqrt(step_link_bytes_ / element)});
  const double m = std::min(Real(m_), side);
  const double n = std::min(Real(n_), side);
  const double depth = std::min(
      {step_flops_ / (2 * m * n),
       StepBytes(inputs_.a, tiling_.a) / (element * m),
       StepBytes(inputs_.b, tiling_.b) / (element * n), Real(kLongestSide)});
  if (overlap_.cuts_depth && k_ > kLeastLongDepth) {
    const int64_t rest = k_ - k_ / 8;
    const int64_t half =
        std::max(RoundUp(CeilDiv(rest, 2), 128), kLeastLongDepth);
    tiling_.depth =
        EvenCut(rest, std::min(Whole(depth), half), tiling_.depth_multiple);
  } else {
    tiling_.depth = EvenCut(k_, Whole(depth), tiling_.depth_multiple);
  }
  const int64_t area = consumer_ != nullptr ? consumer_->most_elements
                                            : kLongestSide * kLongestSide;
  const int64_t most_cols =
      std::min(consumer_ != nullptr ? consumer_->most_cols : n_, kLongestSide);
  tiling_.rows = EvenCut(m_, std::clamp<int64_t>(area / n_, 512, kLongestSide),
                         tiling_.row_multiple);
  const int64_t rows = RoundUp(tiling_.rows, tiling_.row_multiple);
  tiling_.cols =
      EvenCut(n_, std::min(area / rows, most_cols), tiling_.col_multiple);
  if (batch_ == 1) return;

  // A batch overlaps its copies block by block.
  const double seconds =
      times_.total() + (consumer_ != nullptr ? consumer_->element_seconds *
                                                   Real(inputs_.elements())
                                             : 0);
  const double link_steps = times_.link / traits_.step_seconds;
  const double steps =
      std::max(seconds / traits_.step_seconds,
               Real(std::min(PanelsFor(link_steps), kBatchBlocks)));
  const int64_t most =
      !tiling_.aligned && AreVeryTiny(inputs_.a.dtype, m_, n_, k_)
          ? kLongestSide
          : kLargestBatch;
  tiling_.batch = EvenCut(batch_,
                          std::min({Whole(std::ceil(Real(batch_) / steps)),
                                    most, area / rows / tiling_.cols}),
                          1);
}

bool Tiler::HalveBlock(bool depth_first) {
  const auto halve = [](int64_t& part, int64_t size, int64_t multiple) {
    if (part <= multiple) return false;
    part = EvenCut(size, RoundUp(CeilDiv(part, 2), multiple), multiple);
    return true;
  };
  const auto rows = [&] {
    return halve(tiling_.rows, m_, tiling_.row_multiple);
  };
  const auto cols = [&] {
    return halve(tiling_.cols, n_, tiling_.col_multiple);
  };
  const auto depth = [&] {
    return halve(tiling_.depth, k_, tiling_.depth_multiple);
  };
  return halve(tiling_.batch, batch_, 1) || (depth_first && depth()) ||
         (tiling_.cols >= tiling_.rows && cols()) || rows() || cols() ||
         depth();
}

absl::StatusOr<Tiling> ChooseTiling(const MatmulProblem& problem,
                                    const DeviceTraits& traits,
                                    int64_t scratch_limit,
                                    const TileConsumer* consumer) {
  if (!problem.inputs.options.deterministic)
    return Tiler(problem, consumer, traits, /*all_windowed=*/false)
        .Cut(scratch_limit);
  const MatmulInputs inputs = Canonical(problem.inputs);
  const MatrixBatch d =
      problem.d != nullptr ? Canonical(*problem.d) : MatrixBatch();
  const MatmulProblem canonical{inputs, problem.d != nullptr ? &d : nullptr,
                                problem.loops};
  const Tiling grid =
      Tiler(canonical, consumer, traits, /*all_windowed=*/true).ChooseGrid();
  return Tiler(problem, consumer, traits, NeedsWindows(problem.inputs, traits))
      .CutAlong(grid, scratch_limit);
}

}  // namespace remul::server
