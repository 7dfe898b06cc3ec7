#ifndef REMUL_SERVER_EXECUTOR_TILES_TILING_H_
#define REMUL_SERVER_EXECUTOR_TILES_TILING_H_

#include <algorithm>
#include <cstdint>
#include <limits>

#include "absl/status/status.h"
#include "server/backend/operations.h"

namespace remul::server {

// How the device reaches one operand: in place, or through a window in scratch
// memory that holds a block of it, aligned and padded.
struct Access {
  bool windowed = false;
  // Of the operand, or of its window.
  DType dtype = DType::kF32;
  GemmShape::Matrix matrix{};
  // A window that serves several blocks has two copies, which take turns.
  int copies = 0;
  int64_t copy_bytes = 0;
  // Of the first copy, within the op's scratch.
  int64_t offset = 0;
};

struct Accesses {
  // Gemm is given m, n and k rounded up to these, and cuts fall on their
  // multiples.
  int64_t row_multiple = 1;
  int64_t col_multiple = 1;
  int64_t depth_multiple = 1;
  // Whether all that Gemm gets is aligned as the device likes it.
  bool aligned = true;

  Access a;
  Access b;
  Access d;
  // Windowed if Gemm cannot finish d by itself. It then leaves plain sums here,
  // and a second pass applies all the rest before it rounds.
  Access sums;
  // These windows serve one tile at a time.
  Access bias;
  Access row_scale;
  Access col_scale;
};

// How an op is cut. A *block* is as much of it as its windows hold, and is
// usually all of it. A block's inputs arrive in *panels*: rows of a, columns of
// b. Each panel makes a strip of d computable, which is done in *tiles* of one
// step each.
struct Tiling : Accesses {
  // A block's sizes.
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t cols = 1;
  int64_t depth = 1;
  // The most depth of a block at the start of k.
  int64_t first_depth = std::numeric_limits<int64_t>::max();

  int64_t panel_rows = 1;
  int64_t panel_cols = 1;
  // How many times as fast as a's share of the block b's arrives.
  int64_t b_lead = 1;
  // How many tiles the last strip makes at least. Nothing hides the download of
  // the last.
  int64_t last_strip_tiles = 1;

  // The most elements of one matrix of d in a tile, and along one of its sides.
  int64_t tile_area = 1;
  int64_t tile_side = 1;
  // If not 0, the sizes of every tile that no edge cuts short, in place of
  // those.
  int64_t grid_rows = 0;
  int64_t grid_cols = 0;

  // Each window has one copy, so a block waits for the one before it.
  bool single_copies = false;
  // Its tiles go to an Emulator, whose scratch is at this offset.
  bool emulated = false;
  int64_t emulator_offset = 0;

  int64_t scratch_bytes = 0;
};

// The size of the fewest equal parts of `size` that are at most `limit`, as a
// multiple of `multiple`; or `size`, if it needs no cut.
int64_t EvenCut(int64_t size, int64_t limit, int64_t multiple);

// Sizes are worked out as doubles, whose products cannot overflow.
inline double Real(int64_t value) { return static_cast<double>(value); }
inline int64_t Whole(double value) {
  return static_cast<int64_t>(std::clamp(value, 1.0, 1e18));
}

// For an op without a product: blocks that are one tile each, of at most
// `elements`, and of whole rows where those have at most `most_cols`.
Tiling SingleTileBlocks(const std::array<int64_t, 3>& size, int64_t elements,
                        int64_t most_cols);

// Equal for sizes that are within a factor of two or so.
uint64_t SizeClass(std::initializer_list<int64_t> sizes);

absl::Status TooLittleScratch(int64_t needed, int64_t scratch_limit);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_TILES_TILING_H_
