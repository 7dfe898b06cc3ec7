#include "server/job/fold.h"

#include <algorithm>

namespace remul::server {
namespace {

using Axis = Loop;

// Whether stepping along `outer` continues `inner` in every operand.
bool Continues(const Axis& outer, const Axis& inner) {
  for (int i = 0; i < kRoles; ++i) {
    if (outer.stride[i] != inner.stride[i] * inner.size) return false;
  }
  return true;
}

Axis PopBack(absl::InlinedVector<Axis, kMaxRank>& axes) {
  if (axes.empty()) return {1, {}};
  const Axis last = axes.back();
  axes.pop_back();
  return last;
}

}  // namespace

FoldedOperands Fold(const PlacedOperands& operands, const Dims& shape,
                    bool joins) {
  const int rank = static_cast<int>(shape.size());
  const auto axis_at = [&](int index) {
    Axis axis{shape[index], {}};
    for (int i = 0; i < kRoles; ++i) {
      if (operands[i] && axis.size > 1)
        axis.stride[i] = operands[i]->placement.strides[index];
    }
    return axis;
  };

  // Without a product or a selection, no axis is special.
  const bool multiplies = operands[kA].has_value();
  const bool has_rows = multiplies || operands[kValues];
  absl::InlinedVector<Axis, kMaxRank> axes;
  for (int index = 0; index < (has_rows ? rank - 2 : rank); ++index) {
    Axis axis = axis_at(index);
    if (axis.size == 1) continue;
    if (joins && !axes.empty() && Continues(axes.back(), axis))
      axis.size *= PopBack(axes).size;
    axes.push_back(axis);
  }
  const Axis cols = has_rows ? axis_at(rank - 1) : PopBack(axes);
  Axis rows = has_rows ? axis_at(rank - 2) : PopBack(axes);
  bool folded = false;
  if (multiplies) {
    rows.stride[kB] = 0;
    folded = joins && !axes.empty() && axes.back().stride[kB] == 0 &&
             axes.back().stride[kColScale] == 0 &&
             (rows.size == 1 || Continues(axes.back(), rows));
    if (folded) {
      const Axis batch = PopBack(axes);
      rows = {rows.size * batch.size,
              rows.size == 1 ? batch.stride : rows.stride};
    }
  }
  std::sort(axes.begin(), axes.end(),
            [](const Axis& x, const Axis& y) { return x.size < y.size; });
  const Axis batch = PopBack(axes);

  FoldedOperands result{.loops = {axes.begin(), axes.end()}};
  for (int i = 0; i < kRoles; ++i) {
    const std::optional<PlacedOperand>& operand = operands[i];
    if (!operand) continue;
    MatrixBatch& matrices = result.matrices[i].emplace();
    matrices.data =
        operand->base + operand->placement.offset * SizeOf(operand->dtype);
    matrices.dtype = operand->dtype;
    matrices.space = operand->space;
    matrices.size = {
        batch.size, rows.size,
        i == kValues || i == kIndices ? operand->shape->back() : cols.size};
    matrices.stride = {batch.stride[i], rows.stride[i], cols.stride[i]};
    if (!multiplies) continue;
    if (!folded || i == kB)
      matrices.margin[kRows] = operand->placement.margins[0];
    matrices.margin[kCols] = operand->placement.margins[1];
  }
  if (multiplies) {
    const int64_t k = operands[kA]->shape->back();
    MatrixBatch& a = *result.matrices[kA];
    MatrixBatch& b = *result.matrices[kB];
    a.size[kCols] = b.size[kRows] = k;
    a.stride[kCols] = k == 1 ? 0 : operands[kA]->placement.strides[rank - 1];
    b.stride[kRows] = k == 1 ? 0 : operands[kB]->placement.strides[rank - 2];
  }
  return result;
}

}  // namespace remul::server
