#include "server/executor/ops/program/program_steps.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "common/status_macros.h"
#include "server/executor/move.h"
#include "server/executor/ops/program/capture_cache.h"
#include "server/executor/ops/program/emulation.h"
#include "server/executor/ops/program/indices.h"
#include "server/store/staging_pool.h"

namespace remul::server {
namespace {

class ProgramSteps final : public Steps {
 public:
  ProgramSteps(const RunProgram& op, BatchCursor::Bounds bounds,
               const ProgramScratch& scratch, int64_t rows)
      : op_(op),
        program_(*op.bound->program),
        scratch_(scratch),
        rows_(rows),
        cursor_(program_, op.calls, bounds) {}

  int64_t scratch_bytes() const override { return scratch_.bytes(); }
  bool done() const override { return !arena_ && cursor_.done(); }

  absl::Status StatusOf(size_t part) const override {
    const auto found = refused_.find(part);
    return found == refused_.end() ? absl::OkStatus() : found->second;
  }

  absl::StatusOr<double> IssueNext(StepContext& context) override {
    const bool opens = !arena_;
    if (opens) {
      cursor_.Next(batch_);
      arena_.emplace(program_, batch_.size, !context.device.traits().is_host);
      ++batches_;
    }
    const auto packed = PackedBuffers(context.scratch);
    const Launcher launcher{
        context.device,
        context.plans,
        *op_.bound,
        packed,
        *arena_,
        context.scratch + scratch_.packed_bytes +
            (batches_ - 1) % scratch_.arenas * scratch_.arena_bytes};
    if (opens) REMUL_RETURN_IF_ERROR(Gather(launcher, context.stages));
    REMUL_ASSIGN_OR_RETURN(const Stream compute, context.stages.Compute());
    if (opens && batches_ == 1) REMUL_RETURN_IF_ERROR(Pack(launcher, compute));

    const double batch_share =
        static_cast<double>(batch_.size.rows) / static_cast<double>(rows_);
    REMUL_ASSIGN_OR_RETURN(
        const double share,
        Compute(launcher, compute, context, context.most_share / batch_share));
    if (instruction_ == std::ssize(program_.instructions)) {
      REMUL_ASSIGN_OR_RETURN(const Stream stream,
                             Overlaps(&ProgramCall::outputs)
                                 ? context.stages.Download()
                                 : compute);
      REMUL_RETURN_IF_ERROR(launcher.Scatter(stream, batch_.parts));
      arena_.reset();
      instruction_ = 0;
    }
    return share * batch_share;
  }

 private:
  absl::InlinedVector<std::byte*, 2> PackedBuffers(std::byte* scratch) const {
    auto buffers = op_.bound->packed;
    while (buffers.size() < program_.packed.size()) {
      const int64_t bytes = program_.packed[buffers.size()].bytes();
      buffers.push_back(std::exchange(scratch, scratch + RoundUp(bytes, 256)));
    }
    return buffers;
  }

  // Packs the constants that have not been packed once and for all.
  absl::Status Pack(const Launcher& launcher, Stream stream) const {
    if (!op_.bound->packed.empty()) return absl::OkStatus();
    auto source = op_.bound->unpacked.begin();
    for (size_t i = 0; i < program_.packed.size(); ++i) {
      const DType dtype = program_.packed[i].dtype;
      for (const auto& [constant, offset, size, strides] :
           program_.packed[i].parts) {
        const MatrixBatch to{
            .data = launcher.packed[i] + offset * SizeOf(dtype),
            .dtype = dtype,
            .size = {1, size[0], size[1]},
            .stride = {0, strides[0], strides[1]}};
        REMUL_RETURN_IF_ERROR(constant
                                  ? Move(launcher.device, stream, *source++, to)
                                  : Zero(launcher.device, stream, to));
      }
    }
    return absl::OkStatus();
  }

  // Whether those copies of the batch have a stream of their own.
  bool Overlaps(absl::InlinedVector<MatrixBatch, 1> ProgramCall::*ports) const {
    return scratch_.arenas > 1 &&
           absl::c_all_of(batch_.parts, [&](const Batch::Part& part) {
             return absl::c_all_of(part.call->*ports,
                                   [](const MatrixBatch& rows) {
                                     return rows.space == Space::kHost;
                                   });
           });
  }

  absl::Status Gather(const Launcher& launcher, Stages& stages) {
    if (scratch_.arenas > 1 && batches_ > 1)
      REMUL_RETURN_IF_ERROR(stages.BeginBlock());
    REMUL_ASSIGN_OR_RETURN(const Stream stream, Overlaps(&ProgramCall::inputs)
                                                    ? stages.Upload()
                                                    : stages.Compute());
    if (const int64_t bytes = arena_->index_bytes(); bytes > 0) {
      std::shared_ptr<std::byte>& indices =
          indices_[batches_ % indices_.size()];
      REMUL_ASSIGN_OR_RETURN(indices, op_.staging->Take(bytes));
      WriteIndices(program_, batch_, *arena_, indices.get(),
                   [&](const Batch::Part& part, const absl::Status& status) {
                     refused_.try_emplace(part.index, status);
                   });
      if (op_.calls.size() == 1) REMUL_RETURN_IF_ERROR(StatusOf(0));
      const MatrixBatch to =
          MatrixBatch::Rows(launcher.base, DType::kI8, 1, bytes, bytes);
      MatrixBatch from = to;
      from.data = indices.get();
      from.space = Space::kHost;
      REMUL_RETURN_IF_ERROR(Move(launcher.device, stream, from, to));
    }
    return launcher.Gather(stream, batch_.parts);
  }

  // Queues about a step of the batch's instructions, but no more than
  // `most_share` of them, and gives the share that it has queued.
  absl::StatusOr<double> Compute(const Launcher& launcher, Stream stream,
                                 StepContext& context, double most_share) {
    if (program_.instructions.empty()) return 1;
    // It is rounded as the arena is, so that batches are cut alike.
    const BatchSize size{arena_->rows(), arena_->sequences(),
                         static_cast<int64_t>(std::bit_floor<uint64_t>(
                             batch_.size.pairs + batch_.size.pairs / 2))};
    const double total = program_.cost.Of(size);
    const double steps =
        std::max({std::round(total / context.device.traits().step_seconds),
                  std::floor(1 / most_share), 1.0});
    const double limit = total / steps;

    const Instruction& first = program_.instructions[instruction_];
    const double varying = first.cost.Of(size) - first.cost.fixed;
    if (done_of_instruction_ > 0 ||
        varying > 2 * std::max(limit, first.cost.fixed)) {
      const int64_t extent = launcher.ExtentOf(first);
      const auto fitting = static_cast<int64_t>(
          static_cast<double>(extent) *
          std::min(std::max(limit, first.cost.fixed) / varying, 1.0));
      const Range range{
          done_of_instruction_,
          std::clamp<int64_t>(fitting, 1, extent - done_of_instruction_)};
      REMUL_RETURN_IF_ERROR(Launch(launcher, stream, context, first, range));
      done_of_instruction_ = range.end() % extent;
      if (done_of_instruction_ == 0) ++instruction_;
      return first.cost.Of(size) / total * static_cast<double>(range.size) /
             static_cast<double>(extent);
    }

    Range range{instruction_, std::ssize(program_.instructions) - instruction_};
    double seconds = total;
    if (steps > 1 || instruction_ > 0) {
      seconds = first.cost.Of(size);
      for (range.size = 1;
           range.end() < std::ssize(program_.instructions) && seconds < limit;
           ++range.size) {
        const double next = program_.instructions[range.end()].cost.Of(size);
        if (next > limit) break;
        seconds += next;
      }
    }
    if (scratch_.emulator_bytes == 0) {
      REMUL_RETURN_IF_ERROR(context.captures.Launch(launcher, stream, range));
    } else {
      // Splits come and go, so they cannot be captured.
      for (int64_t i = range.begin; i < range.end(); ++i) {
        const Instruction& each = program_.instructions[i];
        REMUL_RETURN_IF_ERROR(Launch(launcher, stream, context, each,
                                     {0, launcher.ExtentOf(each)}));
      }
    }
    instruction_ = range.end();
    return seconds / total;
  }

  // As Launcher::Launch, but it emulates a product where that is quicker.
  absl::Status Launch(const Launcher& launcher, Stream stream,
                      StepContext& context, const Instruction& instruction,
                      Range range) const {
    // Spare rows hold anything, and a NaN there would be summed anew.
    const int64_t used =
        instruction.pooled ? batch_.size.sequences : batch_.size.rows;
    const std::optional<EmulatedTile> tile =
        EmulatedTileOf(launcher, instruction,
                       {range.begin, std::min(range.end(), used) - range.begin},
                       scratch_.emulator_bytes);
    if (!tile) return launcher.Launch(stream, instruction, range);
    context.emulator.ForgetBlock();
    return context.emulator.Gemm(context.device, context.plans, stream, *tile,
                                 context.scratch + scratch_.packed_bytes +
                                     scratch_.arenas * scratch_.arena_bytes);
  }

  const RunProgram& op_;
  const Program& program_;
  const ProgramScratch scratch_;
  const int64_t rows_;
  BatchCursor cursor_;
  // How many have begun.
  int64_t batches_ = 0;
  // The present one. It has an arena until it has been scattered.
  Batch batch_;
  std::optional<Arena> arena_;
  int64_t instruction_ = 0;
  int64_t done_of_instruction_ = 0;
  // Pinned. Each lasts until the step that reads it has surely finished.
  std::array<std::shared_ptr<std::byte>, kMostStepsInFlight + 1> indices_;
  // By the index of the call.
  absl::flat_hash_map<size_t, absl::Status> refused_;
};

}  // namespace

std::unique_ptr<Steps> NewProgramSteps(const RunProgram& op,
                                       BatchCursor::Bounds bounds,
                                       const ProgramScratch& scratch,
                                       int64_t rows) {
  return std::make_unique<ProgramSteps>(op, bounds, scratch, rows);
}

}  // namespace remul::server
