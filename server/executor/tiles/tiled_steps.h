#ifndef REMUL_SERVER_EXECUTOR_TILES_TILED_STEPS_H_
#define REMUL_SERVER_EXECUTOR_TILES_TILED_STEPS_H_

#include "server/executor/ops/steps.h"
#include "server/executor/tiles/tile_cursor.h"

namespace remul::server {

// The steps of an op that does one tile in each.
class TiledSteps : public Steps {
 public:
  // With `fixed`, its tiles must not depend on measured times.
  TiledSteps(const TileSpace& space, const Tiling& tiling, bool fixed = false)
      : tiling_(tiling), cursor_(space, tiling_), fixed_(fixed) {}
  // It points into itself.
  TiledSteps(const TiledSteps&) = delete;
  TiledSteps& operator=(const TiledSteps&) = delete;

  int64_t scratch_bytes() const override { return tiling_.scratch_bytes; }
  bool done() const final { return done_; }
  absl::StatusOr<double> IssueNext(StepContext& context) final;

  const Tiling& tiling() const { return tiling_; }
  const TileCursor& cursor() const { return cursor_; }

 private:
  virtual absl::Status Issue(const Tile& tile, StepContext& context) = 0;

  const Tiling tiling_;
  TileCursor cursor_;
  const bool fixed_;
  bool begun_ = false;
  bool done_ = false;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_TILES_TILED_STEPS_H_
