#include "server/executor/tiles/tile_cursor.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/layout.h"

namespace remul::server {
namespace {

Range Cut(int64_t begin, int64_t size, int64_t end) {
  return {begin, std::min(size, end - begin)};
}

// Moves `range` to the next part of `whole`, or back to the first with false.
bool Step(Range& range, int64_t size, Range whole) {
  const bool more = range.end() < whole.end();
  range = Cut(more ? range.end() : whole.begin, size, whole.end());
  return more;
}

void Turn(const Access& access, int& copy) {
  copy = access.copies == 2 ? 1 - copy : 0;
}

}  // namespace

TileCursor::TileCursor(const TileSpace& space, const Tiling& tiling)
    : space_(space), tiling_(tiling) {
  tile_.reuses_windows = tiling.single_copies;
  tile_.batch.size = tiling.batch;
  tile_.block_rows.size = tiling.rows;
  tile_.block_cols.size = tiling.cols;
  tile_.depth = Cut(0, tiling.depth, space.depth);
  OpenBlock();
}

double TileCursor::share() const {
  const auto [batch, rows, cols] = space_.size;
  return Real(tile_.batch.size * tile_.rows.size * tile_.cols.size) *
         Real(tile_.depth.size) /
         (Real(batch * rows * cols) * Real(space_.depth) *
          Real(Repeats(space_.loops)));
}

void TileCursor::Trim(double most_share) {
  const bool opens_batch = tile_.opens_block && tile_.depth.begin == 0 &&
                           tile_.block_rows.begin == 0 &&
                           tile_.block_cols.begin == 0;
  if (opens_batch && tile_.batch.size > 1 && share() > most_share) {
    tile_.batch.size =
        EvenCut(tile_.batch.size,
                Whole(Real(tile_.batch.size) * most_share / share()), 1);
    // Windows that were laid out for one block have no second copy.
    tile_.reuses_windows = tiling_.batch == space_.size[kBatch];
  }
  if (share() <= most_share) return;
  const double area =
      Real(tile_.rows.size * tile_.cols.size) * most_share / share();
  if (tile_.cols.begin == strip_cols_.begin) {
    tile_.rows.size =
        EvenCut(tile_.rows.size,
                Whole(std::max(std::sqrt(area), area / Real(tile_.cols.size))),
                tiling_.row_multiple);
  }
  tile_.cols.size =
      EvenCut(tile_.cols.size, Whole(area / Real(tile_.rows.size)),
              tiling_.col_multiple);
}

bool TileCursor::Advance() {
  tile_.opens_block = false;
  tile_.panel_rows = tile_.panel_cols = {};
  return NextTile() || NextStrip() || NextBlock();
}

bool TileCursor::NextTile() {
  return Step(tile_.cols, tile_cols_, strip_cols_) ||
         Step(tile_.rows, tile_rows_, strip_rows_);
}

bool TileCursor::NextStrip() {
  const Range rows{tile_.block_rows.begin,
                   covered_rows_ - tile_.block_rows.begin};
  const Range cols{tile_.block_cols.begin,
                   covered_cols_ - tile_.block_cols.begin};
  if (rows == tile_.block_rows && cols == tile_.block_cols) return false;
  if (cols != tile_.block_cols &&
      cols.size * tile_.block_rows.size <=
          tiling_.b_lead * rows.size * tile_.block_cols.size) {
    tile_.panel_cols = NextColPanel(covered_cols_);
    OpenStrip(rows, tile_.panel_cols);
  } else {
    tile_.panel_rows = NextRowPanel(covered_rows_);
    OpenStrip(tile_.panel_rows, cols);
  }
  return true;
}

Range TileCursor::NextRowPanel(int64_t begin) const {
  return Cut(begin, tiling_.panel_rows, tile_.block_rows.end());
}

Range TileCursor::NextColPanel(int64_t begin) const {
  return Cut(begin, tiling_.panel_cols, tile_.block_cols.end());
}

bool TileCursor::NextBlock() {
  const auto& size = space_.size;
  if (!Step(tile_.depth, tiling_.depth, {0, space_.depth}) &&
      !Step(tile_.block_cols, tiling_.cols, {0, size[kCols]}) &&
      !Step(tile_.block_rows, tiling_.rows, {0, size[kRows]}) &&
      !Step(tile_.batch, tiling_.batch, {0, size[kBatch]})) {
    if (++repeat_ == Repeats(space_.loops)) return false;
    tile_.shift = {};
    int64_t index = repeat_;
    for (const Loop& loop : space_.loops) {
      for (size_t i = 0; i < tile_.shift.size(); ++i)
        tile_.shift[i] += index % loop.size * loop.stride[i];
      index /= loop.size;
    }
  }
  OpenBlock();
  return true;
}

void TileCursor::OpenBlock() {
  tile_.opens_block = true;
  if (tile_.depth.begin == 0)
    tile_.depth.size = std::min(tile_.depth.size, tiling_.first_depth);
  const auto batch_of = [&](const Access& window) {
    return window.matrix.batch_stride == 0 ? 0 : tile_.batch.begin;
  };
  const Contents a = {tile_.shift[kA], batch_of(tiling_.a),
                      tile_.block_rows.begin, tile_.depth.begin};
  const Contents b = {tile_.shift[kB], batch_of(tiling_.b),
                      tile_.block_cols.begin, tile_.depth.begin};
  Range rows = tile_.block_rows;
  Range cols = tile_.block_cols;
  if (tiling_.a.windowed && std::exchange(in_a_, a) != a) {
    Turn(tiling_.a, tile_.copy_a);
    rows = tile_.panel_rows = NextRowPanel(rows.begin);
  }
  if (tiling_.b.windowed && std::exchange(in_b_, b) != b) {
    Turn(tiling_.b, tile_.copy_b);
    cols = tile_.panel_cols = NextColPanel(cols.begin);
  }
  if (tile_.depth.begin == 0) Turn(tiling_.d, tile_.copy_d);
  OpenStrip(rows, cols);
}

void TileCursor::OpenStrip(Range rows, Range cols) {
  strip_rows_ = rows;
  strip_cols_ = cols;
  covered_rows_ = rows.end();
  covered_cols_ = cols.end();
  // As nearly square as the strip allows, which reads the inputs least often.
  const bool last = rows.end() == space_.size[kRows] &&
                    cols.end() == space_.size[kCols] &&
                    tile_.depth.end() == space_.depth;
  const int64_t area = std::min(
      tiling_.tile_area,
      CeilDiv(rows.size * cols.size, last ? tiling_.last_strip_tiles : 1));
  const auto square =
      static_cast<int64_t>(std::sqrt(static_cast<double>(area)));
  const int64_t widest = std::min(cols.size, tiling_.tile_side);
  tile_rows_ = EvenCut(
      rows.size, std::min(tiling_.tile_side, std::max(square, area / widest)),
      tiling_.row_multiple);
  tile_cols_ =
      EvenCut(cols.size, std::min(tiling_.tile_side, area / tile_rows_),
              tiling_.col_multiple);
  if (tiling_.grid_rows > 0) {
    tile_rows_ = tiling_.grid_rows;
    tile_cols_ = tiling_.grid_cols;
  }
  tile_.rows = Cut(rows.begin, tile_rows_, rows.end());
  tile_.cols = Cut(cols.begin, tile_cols_, cols.end());
}

}  // namespace remul::server
