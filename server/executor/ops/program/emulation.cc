#include "server/executor/ops/program/emulation.h"

#include <algorithm>
#include <utility>

namespace remul::server {
namespace {

// Null if each run packs the weight anew.
const SplitSource* SplitsOf(const BoundProgram& bound, const Location& weight) {
  const Buffer& buffer = bound.program->buffers[weight.buffer];
  const int64_t index =
      buffer.start +
      (buffer.area == Buffer::Area::kStored ? 0 : std::ssize(bound.stored));
  return index < std::ssize(bound.splits) ? bound.splits[index].get() : nullptr;
}

// 0 unless it is better emulated.
int64_t BytesOf(const BoundProgram& bound, const Instruction& instruction,
                int64_t rows, const DeviceTraits& traits, int64_t limit) {
  const auto* matmul = std::get_if<instruction::Matmul>(&instruction.kind);
  if (matmul == nullptr || !matmul->emulated || rows <= 0) return 0;
  const EmulatedBlock block{
      .batch = 1,
      .m = rows,
      .n = matmul->n,
      .k = matmul->k,
      .b = {.kept = SplitsOf(bound, matmul->weight) != nullptr}};
  const int64_t bytes = block.scratch_bytes();
  return block.Speedup(traits) > 1 && bytes <= limit ? bytes : 0;
}

MatrixBatch MatrixOf(const RowOperand& operand, int64_t rows, int64_t cols) {
  return MatrixBatch::Rows(operand.data, operand.dtype, rows, cols,
                           operand.pitch);
}

}  // namespace

int64_t EmulatorBytes(const BoundProgram& bound, int64_t rows,
                      const DeviceTraits& traits, int64_t limit) {
  if (!bound.program->emulates) return 0;
  int64_t bytes = 0;
  for (const Instruction& instruction : bound.program->instructions)
    bytes = std::max(bytes, BytesOf(bound, instruction, rows, traits, limit));
  return bytes;
}

std::optional<EmulatedTile> EmulatedTileOf(const Launcher& launcher,
                                           const Instruction& instruction,
                                           Range rows, int64_t limit) {
  if (BytesOf(launcher.bound, instruction, rows.size, launcher.device.traits(),
              limit) == 0)
    return std::nullopt;
  const auto& matmul = std::get<instruction::Matmul>(instruction.kind);
  const MatrixBatch x =
      MatrixOf(launcher.At(matmul.x, rows.begin), rows.size, matmul.k);
  MatrixBatch weight = MatrixOf(launcher.At(matmul.weight), matmul.k, matmul.n);
  if (matmul.column_major)
    std::swap(weight.stride[kRows], weight.stride[kCols]);
  return EmulatedTile{
      .a = {x, x, {0, rows.size}, nullptr},
      .b = {weight,
            weight,
            {0, matmul.n},
            SplitsOf(launcher.bound, matmul.weight)},
      .d = MatrixOf(launcher.At(matmul.out, rows.begin), rows.size, matmul.n),
      .bias = launcher.At(matmul.bias).data,
      .activation = matmul.activation};
}

}  // namespace remul::server
