#ifndef REMUL_SERVER_EXECUTOR_OPS_PROGRAM_ARENA_H_
#define REMUL_SERVER_EXECUTOR_OPS_PROGRAM_ARENA_H_

#include <cstddef>
#include <cstdint>

#include "server/program/program.h"

namespace remul::server {

// Where a batch's values lie in scratch memory. First come its indices, which
// the host prepares: query tiles, the starts of sequences and the columns of
// integers. Then come the buffers of rows, and those of sequences.
class Arena {
 public:
  // With `rounded`, it has room for one of a few sizes, so that plans and
  // captured launches are reused. Its spare rows then hold anything.
  Arena(const Program& program, const BatchSize& size, bool rounded);

  int64_t rows() const { return rows_; }
  int64_t sequences() const { return sequences_; }
  int64_t tiles() const { return tiles_; }

  // Bytes from its start.
  int64_t starts_offset() const { return tiles_ * int64_t{sizeof(QueryTile)}; }
  int64_t ColumnOffset(int column) const {
    return columns_offset_ + column * rows_ * int64_t{sizeof(int32_t)};
  }
  int64_t OffsetOf(const Buffer& buffer) const {
    return buffer.area == Buffer::Area::kRows
               ? rows_offset_ + buffer.start * rows_
               : sequences_offset_ + buffer.start * sequences_;
  }

  int64_t index_bytes() const { return index_bytes_; }
  // A multiple of 256.
  int64_t bytes() const { return bytes_; }

 private:
  int64_t rows_;
  int64_t sequences_;
  int64_t tiles_;
  int64_t columns_offset_;
  int64_t index_bytes_;
  int64_t rows_offset_;
  int64_t sequences_offset_;
  int64_t bytes_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_PROGRAM_ARENA_H_
