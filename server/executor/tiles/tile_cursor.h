#ifndef REMUL_SERVER_EXECUTOR_TILES_TILE_CURSOR_H_
#define REMUL_SERVER_EXECUTOR_TILES_TILE_CURSOR_H_

#include <array>
#include <cstdint>

#include "server/executor/tiles/tiling.h"
#include "server/job/ops.h"

namespace remul::server {

// All that an op's tiles cover.
struct TileSpace {
  // Of the result, or of the scores.
  std::array<int64_t, 3> size;
  // The length of its sums. 1 if it has no product.
  int64_t depth;
  const Loops& loops;
};

// One step of an op. Ranges count from the op's start.
struct Tile {
  // Elements that the loops add to each operand's address, by role.
  std::array<int64_t, kRoles> shift = {};
  // The block.
  Range batch;
  Range block_rows;
  Range block_cols;
  Range depth;
  bool opens_block = false;
  // The block takes the windows of the one before it.
  bool reuses_windows = false;
  // Which copy of each window holds it.
  int copy_a = 0;
  int copy_b = 0;
  int copy_d = 0;

  // The panels to bring into the windows first. Either may be empty.
  Range panel_rows;
  Range panel_cols;
  // The part of d to compute.
  Range rows;
  Range cols;
};

// Walks an op's tiles, in constant memory. Within a block, panels of b and
// a arrive by turns, so that the computable corner of d grows as a square and
// multiplying can start almost at once.
class TileCursor {
 public:
  // The tiling and the loops outlive the cursor, which starts at the first
  // tile.
  TileCursor(const TileSpace& space, const Tiling& tiling);

  const Tile& tile() const { return tile_; }
  // The tile's part of the whole space, from 0 to 1.
  double share() const;
  // Makes the tile smaller, as far as it can, until its share is `most_share`.
  // Later tiles cover the rest.
  void Trim(double most_share);
  // False if that was the last.
  bool Advance();

 private:
  // What an input's window holds: its shift, and where its three ranges begin.
  using Contents = std::array<int64_t, 4>;

  bool NextTile();
  bool NextStrip();
  bool NextBlock();
  Range NextRowPanel(int64_t begin) const;
  Range NextColPanel(int64_t begin) const;
  void OpenBlock();
  void OpenStrip(Range rows, Range cols);

  const TileSpace space_;
  const Tiling& tiling_;
  Tile tile_;
  int64_t repeat_ = 0;
  Contents in_a_ = {-1};
  Contents in_b_ = {-1};
  // The ends of the corner of the block that the strips so far cover.
  int64_t covered_rows_ = 0;
  int64_t covered_cols_ = 0;
  Range strip_rows_;
  Range strip_cols_;
  int64_t tile_rows_ = 0;
  int64_t tile_cols_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_TILES_TILE_CURSOR_H_
