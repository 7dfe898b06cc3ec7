#include "server/executor/ops/program/arena.h"

#include <algorithm>
#include <bit>

namespace remul::server {
namespace {

constexpr int64_t kAlignment = 256;

// Each size costs some milliseconds for its plans and its capture, and a
// product's tiles have 64 rows or more anyway.
int64_t RoundRows(int64_t rows) {
  if (rows <= 8) return rows == 1 ? 1 : 8;
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(rows));
  return RoundUp(rows, rows <= 64    ? 16
                       : rows <= 512 ? 64
                                     : std::max<int64_t>(128, power / 8));
}

int64_t RoundSequences(int64_t sequences) {
  if (sequences <= 1) return sequences;
  return std::max<int64_t>(
      16, static_cast<int64_t>(std::bit_ceil<uint64_t>(sequences)));
}

}  // namespace

Arena::Arena(const Program& program, const BatchSize& size, bool rounded)
    : rows_(rounded ? RoundRows(size.rows) : size.rows),
      sequences_(rounded ? std::min(rows_, RoundSequences(size.sequences))
                         : size.sequences),
      tiles_(program.attends
                 ? sequences_ + (rows_ - sequences_) / QueryTile::kRows
                 : 0),
      columns_offset_(starts_offset() + (program.pools ? sequences_ + 1 : 0) *
                                            int64_t{sizeof(int32_t)}),
      index_bytes_(RoundUp(ColumnOffset(program.columns), 16)),
      rows_offset_(RoundUp(index_bytes_, kAlignment)),
      sequences_offset_(rows_offset_ + program.row_bytes * rows_),
      bytes_(RoundUp(sequences_offset_ + program.sequence_bytes * sequences_,
                     kAlignment)) {}

}  // namespace remul::server
