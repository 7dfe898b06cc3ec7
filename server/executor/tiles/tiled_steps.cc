#include "server/executor/tiles/tiled_steps.h"

#include <utility>

#include "common/status_macros.h"

namespace remul::server {

absl::StatusOr<double> TiledSteps::IssueNext(StepContext& context) {
  if (!fixed_ && context.most_share < 1) cursor_.Trim(context.most_share);
  const Tile& tile = cursor_.tile();
  if (std::exchange(begun_, true) && tile.opens_block && scratch_bytes() > 0) {
    REMUL_RETURN_IF_ERROR(context.stages.BeginBlock());
    if (tile.reuses_windows) REMUL_RETURN_IF_ERROR(context.stages.BeginBlock());
  }
  REMUL_RETURN_IF_ERROR(Issue(tile, context));
  const double share = cursor_.share();
  done_ = !cursor_.Advance();
  return share;
}

}  // namespace remul::server
