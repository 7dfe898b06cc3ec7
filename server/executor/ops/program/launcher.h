#ifndef REMUL_SERVER_EXECUTOR_OPS_PROGRAM_LAUNCHER_H_
#define REMUL_SERVER_EXECUTOR_OPS_PROGRAM_LAUNCHER_H_

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "server/backend/device.h"
#include "server/executor/ops/program/arena.h"
#include "server/executor/ops/program/batch.h"
#include "server/executor/plan_cache.h"

namespace remul::server {

// Queues a batch's work in an arena at one address. It borrows all of these.
struct Launcher {
  // Copies the parts' floats into the arena, or their outputs out of it.
  absl::Status Gather(Stream stream, std::span<const Batch::Part> parts) const;
  absl::Status Scatter(Stream stream, std::span<const Batch::Part> parts) const;

  // What an instruction can be cut along: its rows, tiles or sequences.
  int64_t ExtentOf(const Instruction& instruction) const;
  // Queues an instruction, for `range` of its extent.
  absl::Status Launch(Stream stream, const Instruction& instruction,
                      Range range) const;

  // The rows of a location, from `row` on.
  RowOperand At(const Location& location, int64_t row = 0) const;

  Device& device;
  PlanCache& plans;
  const BoundProgram& bound;
  // The buffers of Program::packed.
  std::span<std::byte* const> packed;
  const Arena& arena;
  std::byte* base;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_OPS_PROGRAM_LAUNCHER_H_
