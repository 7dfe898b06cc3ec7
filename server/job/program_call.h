#ifndef REMUL_SERVER_JOB_PROGRAM_CALL_H_
#define REMUL_SERVER_JOB_PROGRAM_CALL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/core/matrix_batch.h"
#include "server/program/program.h"

namespace remul::server {

struct SplitSource;

// A program, and its constants on one device.
struct BoundProgram {
  // Whether the two compute alike.
  bool operator==(const BoundProgram& other) const {
    return stored == other.stored && packed == other.packed &&
           (program == other.program || *program == *other.program) &&
           unpacked == other.unpacked;
  }

  std::shared_ptr<const Program> program;
  // The buffers of Program::stored.
  std::vector<std::byte*> stored;
  // Those of Program::packed. If there are none, each run packs `unpacked`,
  // which has the source of each part but the zeros, into its scratch.
  absl::InlinedVector<std::byte*, 2> packed;
  std::vector<MatrixBatch> unpacked;
  // If the program emulates: for each of `stored` and then of `packed`, or
  // null.
  std::vector<std::shared_ptr<const SplitSource>> splits;
};

// One caller's rows, of which there are one or more.
struct ProgramCall {
  // A matrix for each of the program's ports. Integers are one column of i32 or
  // i64 in host memory. An output that is not wanted has no data.
  absl::InlinedVector<MatrixBatch, 1> inputs;
  absl::InlinedVector<MatrixBatch, 1> outputs;
  // Empty unless the program has sequences.
  absl::InlinedVector<int32_t, 4> lengths;
  BatchSize size;
  // The op of the request that it is, for messages.
  int op = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_PROGRAM_CALL_H_
