#include "server/job/fold.h"

#include <algorithm>

namespace remul::server {
namespace {

// Indices of Loop::stride.
enum Operand { kA, kB, kC, kD, kOperands };

using Axis = Product::Loop;

// Whether stepping along `outer` continues `inner` in every operand.
bool Continues(const Axis& outer, const Axis& inner) {
  for (int i = 0; i < kOperands; ++i) {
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

Product Fold(double alpha, const PlacedOperand* a, const PlacedOperand* b,
             double beta, const PlacedOperand* c, const PlacedOperand& d) {
  const std::array<const PlacedOperand*, kOperands> operands = {a, b, c, &d};
  const int rank = static_cast<int>(d.shape->size());
  const auto axis_at = [&](int index) {
    Axis axis{(*d.shape)[index], {}};
    for (int i = 0; i < kOperands; ++i) {
      if (operands[i] != nullptr && axis.size > 1)
        axis.stride[i] = operands[i]->placement.strides[index];
    }
    return axis;
  };

  // Without a product, no axis is special.
  const bool multiplies = a != nullptr;
  absl::InlinedVector<Axis, kMaxRank> axes;
  for (int index = 0; index < (multiplies ? rank - 2 : rank); ++index) {
    Axis axis = axis_at(index);
    if (axis.size == 1) continue;
    if (!axes.empty() && Continues(axes.back(), axis))
      axis.size *= PopBack(axes).size;
    axes.push_back(axis);
  }
  const Axis cols = multiplies ? axis_at(rank - 1) : PopBack(axes);
  Axis rows = multiplies ? axis_at(rank - 2) : PopBack(axes);
  bool folded = false;
  if (multiplies) {
    rows.stride[kB] = 0;
    folded = !axes.empty() && axes.back().stride[kB] == 0 &&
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

  Product product{.alpha = multiplies ? alpha : 0,
                  .beta = beta,
                  .loops = {axes.begin(), axes.end()}};
  const std::array<Block*, kOperands> blocks = {&product.a, &product.b,
                                                &product.c, &product.d};
  for (int i = 0; i < kOperands; ++i) {
    const PlacedOperand* operand = operands[i];
    if (operand == nullptr) continue;
    Block& block = *blocks[i];
    block.data =
        operand->base + operand->placement.offset * SizeOf(operand->dtype);
    block.dtype = operand->dtype;
    block.space = operand->space;
    block.size = {batch.size, rows.size, cols.size};
    block.stride = {batch.stride[i], rows.stride[i], cols.stride[i]};
    if (!multiplies) continue;
    if (!folded || i == kB) block.margin[kRows] = operand->placement.margins[0];
    block.margin[kCols] = operand->placement.margins[1];
  }
  if (multiplies) {
    const int64_t k = a->shape->back();
    product.a.size[kCols] = product.b.size[kRows] = k;
    product.a.stride[kCols] = k == 1 ? 0 : a->placement.strides[rank - 1];
    product.b.stride[kRows] = k == 1 ? 0 : b->placement.strides[rank - 2];
  }
  return product;
}

}  // namespace remul::server
