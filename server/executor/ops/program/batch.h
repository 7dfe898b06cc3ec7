#ifndef REMUL_SERVER_EXECUTOR_OPS_PROGRAM_BATCH_H_
#define REMUL_SERVER_EXECUTOR_OPS_PROGRAM_BATCH_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "server/job/program_call.h"

namespace remul::server {

// Rows that go through a program together: whole sequences, of one call or
// several.
struct Batch {
  // What it has of one call.
  struct Part {
    const ProgramCall* call;
    // The call's place among those of its run.
    int index;
    Range rows;
    Range sequences;
  };

  std::vector<Part> parts;
  BatchSize size;
};

// Cuts calls into batches, in order.
class BatchCursor {
 public:
  // With fewer rows than this, a product mostly waits for its weights.
  static constexpr int64_t kFewRows = 512;

  struct Bounds {
    // A batch has no more rows than this, unless it is one sequence.
    int64_t rows;
    // Nor does it take longer than this, unless it has few rows.
    double seconds;
  };

  // `program` and `calls` outlive it.
  BatchCursor(const Program& program,
              std::span<const std::shared_ptr<const ProgramCall>> calls,
              Bounds bounds);

  // The most rows that `bounds` allow a batch of short sequences.
  static int64_t MostRows(const Program& program, const Bounds& bounds);

  bool done() const { return call_ == calls_.size(); }
  // Requires !done().
  void Next(Batch& batch);

 private:
  // Adds what fits of the present call to `size`, and passes it.
  void Advance(BatchSize& size);

  const Program& program_;
  const std::span<const std::shared_ptr<const ProgramCall>> calls_;
  const Bounds bounds_;
  size_t call_ = 0;
  int64_t row_ = 0;
  int64_t sequence_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_PROGRAM_BATCH_H_
