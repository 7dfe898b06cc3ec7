#include "server/executor/ops/program/indices.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/strings/str_format.h"
#include "server/core/field.h"

namespace remul::server {
namespace {

template <typename Id>
absl::Status CopyIds(const Program& program, size_t input,
                     const Batch::Part& part, int32_t* to) {
  const MatrixBatch& ids = part.call->inputs[input];
  const Program::Port& port = program.inputs[input];
  const auto* from = reinterpret_cast<const volatile Id*>(ids.data);
  for (int64_t row = part.rows.begin; row < part.rows.end(); ++row) {
    const Id id = from[row * ids.stride[kRows]];
    if (id < 0 || id >= port.limit) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "ops[%d].run_program.inputs[%d], %s, has the id %d in row %d, which "
          "is out of range: its table has %d rows",
          part.call->op, input, Quoted(port.name), id, row, port.limit));
    }
    *to++ = static_cast<int32_t>(id);
  }
  return absl::OkStatus();
}

}  // namespace

void WriteIndices(
    const Program& program, const Batch& batch, const Arena& arena,
    std::byte* to,
    absl::FunctionRef<void(const Batch::Part&, const absl::Status&)> refuse) {
  std::memset(to, 0, arena.index_bytes());
  const auto column = [&](int index) {
    return reinterpret_cast<int32_t*>(to + arena.ColumnOffset(index));
  };
  auto* tile = reinterpret_cast<QueryTile*>(to);
  auto* const starts = reinterpret_cast<int32_t*>(to + arena.starts_offset());
  int32_t row = 0;
  int64_t sequence = 0;
  for (const Batch::Part& part : batch.parts) {
    for (size_t i = 0; i < program.inputs.size(); ++i) {
      if (!program.inputs[i].column) continue;
      int32_t* const ids = column(*program.inputs[i].column) + row;
      const absl::Status status = part.call->inputs[i].dtype == DType::kI32
                                      ? CopyIds<int32_t>(program, i, part, ids)
                                      : CopyIds<int64_t>(program, i, part, ids);
      if (!status.ok()) refuse(part, status);
    }
    int32_t begin = row;
    for (int64_t i = part.sequences.begin; i < part.sequences.end(); ++i) {
      const int32_t length = part.call->lengths[i];
      if (program.positions) {
        int32_t* const positions = column(*program.positions) + begin;
        std::iota(positions, positions + length, 0);
      }
      for (int32_t first = 0; program.attends && first < length;
           first += QueryTile::kRows)
        *tile++ = {begin, length, first};
      if (program.pools) starts[sequence++] = begin;
      begin += length;
    }
    row += static_cast<int32_t>(part.rows.size);
  }
  if (program.pools)
    std::fill(starts + sequence, starts + arena.sequences() + 1, row);
}

}  // namespace remul::server
