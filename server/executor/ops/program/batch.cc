#include "server/executor/ops/program/batch.h"

#include <algorithm>

namespace remul::server {

int64_t BatchCursor::MostRows(const Program& program, const Bounds& bounds) {
  const double timely = std::min(bounds.seconds / program.cost.row,
                                 static_cast<double>(bounds.rows));
  return std::min(bounds.rows,
                  std::max(kFewRows, static_cast<int64_t>(timely)));
}

BatchCursor::BatchCursor(
    const Program& program,
    std::span<const std::shared_ptr<const ProgramCall>> calls, Bounds bounds)
    : program_(program),
      calls_(calls),
      bounds_{MostRows(program, bounds), bounds.seconds} {}

void BatchCursor::Next(Batch& batch) {
  batch.parts.clear();
  batch.size = {};
  for (; !done(); ++call_, row_ = sequence_ = 0) {
    const ProgramCall& call = *calls_[call_];
    const int64_t row = row_;
    const int64_t sequence = sequence_;
    Advance(batch.size);
    if (row_ > row) {
      batch.parts.push_back({&call,
                             static_cast<int>(call_),
                             {row, row_ - row},
                             {sequence, sequence_ - sequence}});
    }
    if (row_ < call.size.rows) return;
  }
}

void BatchCursor::Advance(BatchSize& size) {
  const ProgramCall& call = *calls_[call_];
  if (call.lengths.empty()) {
    const int64_t rows =
        std::min(call.size.rows - row_, bounds_.rows - size.rows);
    row_ += rows;
    size.rows += rows;
    return;
  }
  for (; sequence_ < call.size.sequences; ++sequence_) {
    const int64_t length = call.lengths[sequence_];
    BatchSize larger = size;
    larger += {length, 1, length * length};
    if (size.rows > 0 &&
        (larger.rows > bounds_.rows ||
         (larger.rows > kFewRows &&
          program_.cost.Of(larger) - program_.cost.fixed > bounds_.seconds)))
      return;
    row_ += length;
    size = larger;
  }
}

}  // namespace remul::server
