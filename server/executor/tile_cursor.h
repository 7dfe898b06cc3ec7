#ifndef REMUL_SERVER_EXECUTOR_TILE_CURSOR_H_
#define REMUL_SERVER_EXECUTOR_TILE_CURSOR_H_

#include <array>
#include <cstdint>

#include "server/executor/tiling.h"
#include "server/job/job.h"

namespace remul::server {

// One step of a product. Ranges count from the product's start.
struct Tile {
  // Elements that the loops add to each operand's address, by role.
  std::array<int64_t, kRoles> shift = {};
  // The block.
  Range batch;
  Range block_rows;
  Range block_cols;
  Range depth;
  bool opens_block = false;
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

// Walks a product's tiles, in constant memory. Within a block, panels of b and
// a arrive by turns, so that the computable corner of d grows as a square and
// multiplying can start almost at once.
class TileCursor {
 public:
  // Both outlive the cursor, which starts at the first tile.
  TileCursor(const Product& product, const Tiling& tiling);

  const Tile& tile() const { return tile_; }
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

  const Product& product_;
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

#endif  // REMUL_SERVER_EXECUTOR_TILE_CURSOR_H_
