#ifndef REMUL_SERVER_EXECUTOR_TILES_TILE_OPERAND_H_
#define REMUL_SERVER_EXECUTOR_TILES_TILE_OPERAND_H_

#include <cstddef>
#include <optional>

#include "server/executor/tiles/tile_cursor.h"

namespace remul::server {

// One operand of a block of an op, and where the device finds it. Ranges
// count from the op's start.
class TileOperand {
 public:
  TileOperand(const MatrixBatch& source, Role role, const Tile& tile)
      : source_(source), batch_(tile.batch) {
    source_.data += tile.shift[role] * SizeOf(source_.dtype);
  }
  // One that exists only in a window.
  explicit TileOperand(const Tile& tile) : batch_(tile.batch) {}

  // Puts the block that starts at (`row`, `col`) into a copy of a window.
  void UseWindow(const Access& access, std::byte* scratch, int copy,
                 int64_t row, int64_t col) {
    if (!access.windowed) return;
    const GemmShape::Matrix& matrix = access.matrix;
    window_ = {.data = scratch + access.offset + copy * access.copy_bytes,
               .dtype = access.dtype,
               .stride = {matrix.batch_stride,
                          matrix.column_major ? 1 : matrix.leading,
                          matrix.column_major ? matrix.leading : 1}};
    row_ = row;
    col_ = col;
    if (matrix.batch_stride == 0) batch_.size = 1;
  }

  Space space() const { return source_.space; }

  MatrixBatch Source(Range rows, Range cols) const {
    return source_.Slice(batch_, rows, cols);
  }

  MatrixBatch OnDevice(Range rows, Range cols) const {
    if (window_.data == nullptr) return Source(rows, cols);
    return window_.Slice({0, batch_.size}, {rows.begin - row_, rows.size},
                         {cols.begin - col_, cols.size});
  }

 private:
  MatrixBatch source_;
  Range batch_;
  MatrixBatch window_;
  int64_t row_ = 0;
  int64_t col_ = 0;
};

// The tile's part of an operand that has the result's sizes, where it lies. An
// absent one gives what a Combination takes for none.
inline MatrixBatch PartOf(const std::optional<MatrixBatch>& operand, Role role,
                          const Tile& tile) {
  if (!operand) return {};
  return TileOperand(*operand, role, tile).Source(tile.rows, tile.cols);
}

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_TILES_TILE_OPERAND_H_
