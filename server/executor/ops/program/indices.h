#ifndef REMUL_SERVER_EXECUTOR_OPS_PROGRAM_INDICES_H_
#define REMUL_SERVER_EXECUTOR_OPS_PROGRAM_INDICES_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "server/executor/ops/program/arena.h"
#include "server/executor/ops/program/batch.h"

namespace remul::server {

// Writes the arena's indices to `to`, which only the server can change. Each id
// is read once, since its caller can change it at any time. One that is out of
// range becomes 0, and `refuse` hears of its part.
void WriteIndices(
    const Program& program, const Batch& batch, const Arena& arena,
    std::byte* to,
    absl::FunctionRef<void(const Batch::Part&, const absl::Status&)> refuse);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_PROGRAM_INDICES_H_
