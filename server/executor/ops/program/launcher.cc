#include "server/executor/ops/program/launcher.h"

#include <algorithm>
#include <bit>

#include "absl/container/inlined_vector.h"
#include "common/status_macros.h"
#include "server/executor/move.h"

namespace remul::server {
namespace {

// Queues one instruction.
struct InstructionLauncher {
  absl::Status operator()(const instruction::Matmul& matmul) const {
    const DType dtype = matmul.x.dtype;
    const GemmShape shape{
        .types = {dtype, dtype, matmul.out.dtype},
        .batch = 1,
        .m = range.size,
        .n = matmul.n,
        .k = matmul.k,
        .a = {false, matmul.x.pitch, 0},
        .b = {matmul.column_major, matmul.weight.pitch, 0},
        .d = {false, matmul.out.pitch, 0},
        .tf32 = matmul.tf32,
        .bias = matmul.bias.exists(),
        .activation = matmul.activation,
        .workspace_bytes = launcher.device.traits().workspace_bytes};
    AlgorithmChoice choice;
    REMUL_ASSIGN_OR_RETURN(const PlanCache::Planned planned,
                           launcher.plans.Get(shape, {}, choice));
    return launcher.device.Gemm(stream, *planned.plan,
                                {.a = launcher.At(matmul.x, range.begin).data,
                                 .b = launcher.At(matmul.weight).data,
                                 .d = launcher.At(matmul.out, range.begin).data,
                                 .alpha = 1,
                                 .beta = 0,
                                 .bias = launcher.At(matmul.bias).data,
                                 .algorithm = planned.algorithm});
  }

  absl::Status operator()(const instruction::MapRows& map) const {
    RowPass pass{range.size, map.width};
    for (const auto& action : map.actions) {
      pass.actions[pass.count++] = {
          .code = action.code,
          .function = action.function,
          .repeats = action.repeats,
          .pads = action.pads,
          .number = std::bit_cast<float>(action.number),
          .operand = launcher.At(action.operand, action.ids ? 0 : range.begin),
          .ids = action.ids ? Indices<int32_t>(
                                  launcher.arena.ColumnOffset(*action.ids))
                            : nullptr};
    }
    return launcher.device.MapRows(stream, pass);
  }

  absl::Status operator()(const instruction::Attend& attend) const {
    return launcher.device.Attend(
        stream,
        {launcher.At(attend.q), launcher.At(attend.k), launcher.At(attend.v),
         launcher.At(attend.out), attend.heads, attend.head_width,
         attend.causal, Indices<QueryTile>(0), range.size});
  }

  absl::Status operator()(const instruction::Pool& pool) const {
    return launcher.device.Pool(
        stream, {launcher.At(pool.x), launcher.At(pool.out, range.begin),
                 pool.kind, pool.width,
                 Indices<int32_t>(launcher.arena.starts_offset()), range.size});
  }

  template <typename T>
  const T* Indices(int64_t offset) const {
    return reinterpret_cast<const T*>(launcher.base + offset) + range.begin;
  }

  const Launcher& launcher;
  Stream stream;
  Range range;
};

// Copies one port's rows between the arena and its callers: in one launch, for
// as many callers as have rows of adjacent elements that lie equally far apart.
class PortCopier {
 public:
  PortCopier(const Launcher& launcher, Stream stream, const Program::Port& port,
             bool gathers)
      : device_(launcher.device),
        stream_(stream),
        next_(launcher.At(port.location)),
        width_(port.type.width),
        gathers_(gathers) {}

  // `rows` are those of the next caller.
  absl::Status Add(const MatrixBatch& rows, bool alone) {
    const int64_t count = rows.size[kRows];
    const MatrixBatch own{.data = next_.data,
                          .dtype = next_.dtype,
                          .size = {1, count, width_},
                          .stride = {0, next_.pitch, 1}};
    next_.data += count * next_.pitch * SizeOf(next_.dtype);
    if (rows.data == nullptr) return absl::OkStatus();
    if (alone || (width_ > 1 && rows.stride[kCols] != 1))
      return Move(device_, stream_, gathers_ ? rows : own,
                  gathers_ ? own : rows);
    if (parts_.size() == StridedCopy::kMaxParts ||
        (count > 1 && most_rows_ > 1 && rows.stride[kRows] != pitch_))
      REMUL_RETURN_IF_ERROR(Flush());
    if (count > 1) pitch_ = rows.stride[kRows];
    most_rows_ = std::max(most_rows_, count);
    parts_.push_back({gathers_ ? rows.data : own.data,
                      gathers_ ? own.data : rows.data, count});
    return absl::OkStatus();
  }

  absl::Status Flush() {
    if (parts_.empty()) return absl::OkStatus();
    const int64_t element = SizeOf(next_.dtype);
    StridedCopy copy{.width = width_ * element, .parts = parts_};
    if (most_rows_ > 1) {
      copy.axes[0] = {most_rows_, pitch_ * element, next_.pitch * element};
      if (!gathers_) std::swap(copy.axes[0].from, copy.axes[0].to);
    }
    const absl::Status status = device_.Repack(stream_, copy);
    parts_.clear();
    most_rows_ = 0;
    return status;
  }

 private:
  Device& device_;
  const Stream stream_;
  RowOperand next_;
  const int64_t width_;
  const bool gathers_;
  absl::InlinedVector<StridedCopy::Part, StridedCopy::kMaxParts> parts_;
  int64_t most_rows_ = 0;
  int64_t pitch_ = 0;
};

absl::Status CopyPorts(const Launcher& launcher, Stream stream,
                       std::span<const Batch::Part> parts, bool gathers) {
  const Program& program = *launcher.bound.program;
  const auto& ports = gathers ? program.inputs : program.outputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!ports[i].location.exists()) continue;
    PortCopier copier(launcher, stream, ports[i], gathers);
    for (const Batch::Part& part : parts) {
      const MatrixBatch& all =
          (gathers ? part.call->inputs : part.call->outputs)[i];
      const MatrixBatch rows =
          all.Slice(kRows, ports[i].type.pooled ? part.sequences : part.rows);
      REMUL_RETURN_IF_ERROR(copier.Add(rows, parts.size() == 1));
    }
    REMUL_RETURN_IF_ERROR(copier.Flush());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Launcher::Gather(Stream stream,
                              std::span<const Batch::Part> parts) const {
  return CopyPorts(*this, stream, parts, /*gathers=*/true);
}

absl::Status Launcher::Scatter(Stream stream,
                               std::span<const Batch::Part> parts) const {
  return CopyPorts(*this, stream, parts, /*gathers=*/false);
}

int64_t Launcher::ExtentOf(const Instruction& instruction) const {
  if (std::holds_alternative<instruction::Attend>(instruction.kind))
    return arena.tiles();
  return instruction.pooled ? arena.sequences() : arena.rows();
}

absl::Status Launcher::Launch(Stream stream, const Instruction& instruction,
                              Range range) const {
  return std::visit(InstructionLauncher{*this, stream, range},
                    instruction.kind);
}

RowOperand Launcher::At(const Location& location, int64_t row) const {
  if (!location.exists()) return {.dtype = location.dtype};
  const Buffer& buffer = bound.program->buffers[location.buffer];
  std::byte* const start = buffer.in_arena() ? base + arena.OffsetOf(buffer)
                           : buffer.area == Buffer::Area::kStored
                               ? bound.stored[buffer.start]
                               : packed[buffer.start];
  return {
      start + (location.offset + row * location.pitch) * SizeOf(location.dtype),
      location.pitch, location.dtype};
}

}  // namespace remul::server
