#ifndef REMUL_SERVER_EXECUTOR_OPS_PROGRAM_PROGRAM_STEPS_H_
#define REMUL_SERVER_EXECUTOR_OPS_PROGRAM_PROGRAM_STEPS_H_

#include <cstdint>
#include <memory>

#include "server/executor/ops/program/batch.h"
#include "server/executor/ops/steps.h"
#include "server/job/ops.h"

namespace remul::server {

// What a run's scratch holds, in order.
struct ProgramScratch {
  int64_t bytes() const {
    return packed_bytes + arenas * arena_bytes + emulator_bytes + spare_bytes;
  }

  // Constants that the run packs.
  int64_t packed_bytes = 0;
  // With two, batches take them in turn, so that copies overlap the arithmetic.
  int arenas = 1;
  int64_t arena_bytes = 0;
  // 0 if no product is to be emulated.
  int64_t emulator_bytes = 0;
  int64_t spare_bytes = 0;
};

// Sends the op's `rows` through its program, batch after batch. Each batch is
// gathered, computed in one step or several, and scattered.
std::unique_ptr<Steps> NewProgramSteps(const RunProgram& op,
                                       BatchCursor::Bounds bounds,
                                       const ProgramScratch& scratch,
                                       int64_t rows);

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_PROGRAM_PROGRAM_STEPS_H_
