#include "server/executor/ops/copy.h"

#include "absl/hash/hash.h"
#include "common/status_macros.h"
#include "server/executor/move.h"
#include "server/executor/tiles/tile_operand.h"
#include "server/executor/tiles/tiled_steps.h"
#include "server/executor/traffic.h"

namespace remul::server {
namespace {

double HostBytes(const MatrixBatch& matrices) {
  return matrices.space == Space::kHost ? DistinctBytes(matrices) : 0;
}

// For one turn of the loops, without the launch.
double BusySeconds(const Copy& op, const DeviceTraits& traits) {
  const double writing = PassSeconds(op.to, traits);
  const double reading = (op.from ? PassSeconds(*op.from, traits) : 0) +
                         (op.sums ? PassSeconds(op.sums->values, traits) : 0);
  const bool crosses =
      op.from && op.from->space != op.to.space && !traits.is_host;
  return (crosses ? std::max(reading, writing) : reading + writing) +
         (op.changes_values()
              ? Real(op.to.elements()) * CombineSeconds(op.activation, traits)
              : 0);
}

// It works in place, on any layout.
class CopySteps final : public TiledSteps {
 public:
  CopySteps(const Copy& op, const Tiling& tiling)
      : TiledSteps({op.to.size, 1, op.loops}, tiling), op_(op) {}

 private:
  absl::Status Issue(const Tile& tile, StepContext& context) override {
    const MatrixBatch from = PartOf(op_.from, kC, tile);
    const MatrixBatch to = PartOf(op_.to, kD, tile);
    const bool moves = op_.from && !op_.changes_values();
    Stages& stages = context.stages;
    REMUL_ASSIGN_OR_RETURN(const Stream stream,
                           to.space == Space::kHost ? stages.Download()
                           : moves && from.space != Space::kDevice
                               ? stages.Upload()
                               : stages.Compute());
    if (moves)
      return from.data == to.data ? absl::OkStatus()
                                  : Move(context.device, stream, from, to);
    // Every activation keeps 0 as it is.
    if (!op_.from && !op_.bias && !op_.sums)
      return Zero(context.device, stream, to);
    Combination all{.c = from,
                    .d = to,
                    .bias = PartOf(op_.bias, kBias, tile),
                    .beta = op_.scale,
                    .activation = op_.activation};
    if (const auto& sums = op_.sums) {
      all.sums = PartOf(sums->values, kSums, tile);
      all.row_scale = PartOf(sums->row_scale, kRowScale, tile);
      all.col_scale = PartOf(sums->col_scale, kColScale, tile);
      all.alpha = sums->alpha;
    }
    return context.device.Combine(stream, all);
  }

  const Copy& op_;
};

}  // namespace

Cost CostOf(const Copy& op, const DeviceTraits& traits) {
  const double repeats = Real(Repeats(op.loops));
  const double seconds =
      repeats * (traits.launch_seconds + BusySeconds(op, traits));
  const auto [batch, rows, cols] = op.to.size;
  return {.seconds = seconds,
          .worst_seconds = seconds,
          .marginal_seconds = seconds,
          .bytes_in = repeats * ((op.from ? HostBytes(*op.from) : 0) +
                                 (op.bias && op.bias->space == Space::kHost
                                      ? VectorBytes(*op.bias)
                                      : 0)),
          .bytes_out = repeats * HostBytes(op.to),
          .signature = absl::HashOf(
              SizeClass({batch, rows, cols, op.to.stride[kCols],
                         op.from ? op.from->stride[kCols] : 0}),
              op.to.dtype, op.to.space, op.from.value_or(op.to).space)};
}

bool CanMerge(const Copy& /*first*/, const Copy& /*other*/, Track /*track*/,
              const DeviceTraits& /*traits*/) {
  return false;
}

Copy Merge(std::span<const Copy* const> parts) { return *parts.front(); }

absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const Copy& op,
                                                    const DeviceTraits& traits,
                                                    int64_t /*scratch_limit*/) {
  const int64_t elements = Whole(Real(op.to.elements()) * traits.step_seconds /
                                 BusySeconds(op, traits));
  return std::make_unique<CopySteps>(
      op, SingleTileBlocks(op.to.size, elements, elements));
}

}  // namespace remul::server
