#include "server/executor/ops/program/run_program.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/hash/hash.h"
#include "absl/strings/str_format.h"
#include "server/core/limits.h"
#include "server/executor/ops/program/arena.h"
#include "server/executor/ops/program/emulation.h"
#include "server/executor/ops/program/program_steps.h"
#include "server/executor/traffic.h"

namespace remul::server {
namespace {

// A batch's rows may add this many steps to what any batch takes.
constexpr double kBatchSteps = 2;
// Scratch comes in powers of two from this on, so that runs find the same few
// addresses, by which their launches have been captured.
constexpr int64_t kLeastScratch = 64 * kMiB;

BatchSize TotalSize(const RunProgram& op) {
  BatchSize size;
  for (const auto& call : op.calls) size += call->size;
  return size;
}

int64_t LongestSequence(const RunProgram& op) {
  int64_t longest = 1;
  for (const auto& call : op.calls) {
    for (const int32_t length : call->lengths)
      longest = std::max<int64_t>(longest, length);
  }
  return longest;
}

// What gathering and scattering take.
Cost CopyCost(const RunProgram& op, const DeviceTraits& traits) {
  Cost cost;
  const auto add = [&](std::span<const MatrixBatch> ports, double& bytes) {
    for (const MatrixBatch& rows : ports) {
      if (rows.data == nullptr) continue;
      cost.seconds += PassSeconds(rows, traits);
      if (rows.space == Space::kHost) bytes += DistinctBytes(rows);
    }
  };
  for (const auto& call : op.calls) {
    add(call->inputs, cost.bytes_in);
    add(call->outputs, cost.bytes_out);
  }
  return cost;
}

}  // namespace

Cost CostOf(const RunProgram& op, const DeviceTraits& traits) {
  const Program& program = *op.bound->program;
  const BatchSize size = TotalSize(op);
  Cost cost = CopyCost(op, traits);
  cost.marginal_seconds =
      cost.seconds + program.cost.Of(size) - program.cost.fixed;
  double fixed =
      program.cost.fixed +
      traits.launch_seconds / 2 *
          static_cast<double>(program.inputs.size() + program.outputs.size());
  for (const MatrixBatch& constant : op.bound->unpacked)
    fixed += traits.launch_seconds + 2 * PassSeconds(constant, traits);
  const double batches =
      std::min(1 + cost.marginal_seconds / (kBatchSteps * traits.step_seconds),
               static_cast<double>(CeilDiv(size.rows, BatchCursor::kFewRows)));
  cost.worst_seconds = cost.seconds =
      std::floor(batches) * fixed + cost.marginal_seconds;
  cost.flops = program.flops.Of(size);
  cost.signature = absl::HashOf(program.cost.fixed, program.cost.row,
                                std::bit_width<uint64_t>(size.rows));
  return cost;
}

bool CanMerge(const RunProgram& first, const RunProgram& other, Track /*track*/,
              const DeviceTraits& traits) {
  const LinearCost& cost = other.bound->program->cost;
  const BatchSize& size = other.calls.front()->size;
  // A larger call fills batches by itself.
  return cost.Of(size) - cost.fixed <=
             std::max(cost.fixed, traits.step_seconds) &&
         (first.bound == other.bound || *first.bound == *other.bound);
}

RunProgram Merge(std::span<const RunProgram* const> parts) {
  RunProgram merged{parts.front()->bound, {}, parts.front()->staging};
  merged.calls.reserve(parts.size());
  for (const RunProgram* part : parts)
    merged.calls.push_back(part->calls.front());
  return merged;
}

absl::StatusOr<std::unique_ptr<Steps>> CutIntoSteps(const RunProgram& op,
                                                    const DeviceTraits& traits,
                                                    int64_t scratch_limit) {
  const Program& program = *op.bound->program;
  const BatchSize size = TotalSize(op);
  const int64_t longest = LongestSequence(op);
  ProgramScratch scratch;
  if (op.bound->packed.empty()) {
    for (const Program::Packed& packed : program.packed)
      scratch.packed_bytes += RoundUp(packed.bytes(), 256);
  }
  // A batch's copies take a step at most.
  const double copy_steps =
      std::max(CopyCost(op, traits).seconds / traits.step_seconds, 1.0);
  BatchCursor::Bounds bounds{static_cast<int64_t>(std::ceil(
                                 static_cast<double>(size.rows) / copy_steps)),
                             kBatchSteps * traits.step_seconds};
  for (bounds.rows = BatchCursor::MostRows(program, bounds);;
       bounds.rows = CeilDiv(bounds.rows, 2)) {
    const int64_t rows = std::max(bounds.rows, longest);
    scratch.arena_bytes =
        Arena(program, {rows, std::min(rows, size.sequences)}, !traits.is_host)
            .bytes();
    scratch.arenas = rows < size.rows && !traits.is_host ? 2 : 1;
    if (scratch.bytes() > scratch_limit && rows == longest) scratch.arenas = 1;
    if (scratch.bytes() <= scratch_limit) {
      scratch.emulator_bytes = EmulatorBytes(*op.bound, rows, traits,
                                             scratch_limit - scratch.bytes());
      break;
    }
    if (rows > longest) continue;
    return absl::ResourceExhaustedError(absl::StrFormat(
        "ops[%d] needs %d bytes of scratch memory for %d rows at once, but the "
        "device has %d; send shorter sequences, or free some memory",
        op.calls.front()->op, scratch.bytes(), longest, scratch_limit));
  }
  const auto rounded = static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::max(scratch.bytes(), kLeastScratch)));
  if (!traits.is_host && rounded <= scratch_limit / 2)
    scratch.spare_bytes = rounded - scratch.bytes();
  return NewProgramSteps(op, bounds, scratch, size.rows);
}

}  // namespace remul::server
