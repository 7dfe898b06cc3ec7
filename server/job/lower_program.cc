// Lowering to RunProgram, and the packing of a program's constants.

#include <memory>
#include <utility>

#include "common/status_macros.h"
#include "server/job/job_builder.h"

namespace remul::server {

absl::Status JobBuilder::AddProgram(const ProgramTask& task) {
  if (task.size.rows == 0) return absl::OkStatus();
  absl::InlinedVector<const std::byte*, 8> read;
  absl::InlinedVector<const std::byte*, 8> written;
  const auto place = [&](const View& view,
                         auto& buffers) -> absl::StatusOr<MatrixBatch> {
    REMUL_ASSIGN_OR_RETURN(const PlacedOperand placed,
                           Place(view.layout, view.source));
    if (placed.space == Space::kDevice) buffers.push_back(placed.base);
    const Dims& shape = view.layout.shape();
    const Dims& strides = placed.placement.strides;
    const bool matrix = shape.size() == 2;
    return MatrixBatch{
        .data = placed.base + placed.placement.offset * SizeOf(placed.dtype),
        .dtype = placed.dtype,
        .space = placed.space,
        .size = {1, shape[0], matrix ? shape[1] : 1},
        .stride = {0, strides[0], matrix ? strides[1] : 1}};
  };

  auto bound = std::make_shared<BoundProgram>();
  bound->program = task.program;
  bound->stored.reserve(task.program->stored.size());
  for (const std::shared_ptr<StoredTensor>& tensor : task.tensors) {
    REMUL_ASSIGN_OR_RETURN(std::byte* const data, Localize(tensor));
    if (!ready_.empty()) read.push_back(data);
    if (task.program->emulates) bound->splits.push_back(SplitsOf(tensor));
    if (bound->stored.size() < task.program->stored.size()) {
      bound->stored.push_back(data);
    } else {
      bound->packed.push_back(data);
    }
  }
  for (const View& constant : task.unpacked) {
    REMUL_ASSIGN_OR_RETURN(bound->unpacked.emplace_back(),
                           place(constant, read));
  }
  auto call = std::make_shared<ProgramCall>(
      ProgramCall{.lengths = {task.lengths.begin(), task.lengths.end()},
                  .size = task.size,
                  .op = task.op});
  for (const View& input : task.inputs) {
    REMUL_ASSIGN_OR_RETURN(call->inputs.emplace_back(), place(input, read));
  }
  for (const std::optional<View>& output : task.outputs) {
    MatrixBatch& rows = call->outputs.emplace_back();
    if (!output) continue;
    REMUL_ASSIGN_OR_RETURN(rows, place(*output, written));
  }
  for (const OutputId product : task.products)
    work_->outputs.emplace_back(product, std::nullopt);
  Append(RunProgram{std::move(bound), {std::move(call)}, &store_.staging}, read,
         written);
  return absl::OkStatus();
}

absl::Status JobBuilder::AddPacking(
    const Program::Packed& packed, std::span<const View> constants,
    const std::shared_ptr<StoredTensor>& tensor) {
  REMUL_RETURN_IF_ERROR(Allocate(*tensor));
  REMUL_ASSIGN_OR_RETURN(std::byte* const data, Localize(tensor));
  for (const auto& [constant, offset, size, strides] : packed.parts) {
    if (!constant) {
      AddMove({.to = {.data = data + offset * SizeOf(packed.dtype),
                      .dtype = packed.dtype,
                      .size = {1, size[0], size[1]},
                      .stride = {0, strides[0], strides[1]}}},
              nullptr, data);
      continue;
    }
    const View& from = constants[*constant];
    REMUL_ASSIGN_OR_RETURN(const Layout matrix, from.layout.BroadcastTo(size));
    REMUL_ASSIGN_OR_RETURN(const Layout to,
                           Layout::Create(packed.dtype, size, strides, offset));
    REMUL_RETURN_IF_ERROR(
        AddCopy({matrix, from.source}, {to, {.tensor = tensor}}));
  }
  return absl::OkStatus();
}

}  // namespace remul::server
