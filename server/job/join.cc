#include "server/job/join.h"

#include <memory>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/inlined_vector.h"

namespace remul::server {
namespace {

bool HasOwnRows(int role) {
  return role != kB && role != kBias && role != kColScale;
}

// The stride between an operand's rows. One row counts as packed.
int64_t RowStep(const MatrixBatch& matrices, int role) {
  if (matrices.size[kRows] > 1) return matrices.stride[kRows];
  return role == kRowScale ? 1 : matrices.size[kCols];
}

// These point `operands`, which are null, at those that the op has. They write
// in place: a copy of what has just been stored in parts stalls the processor.
template <typename Inputs, typename Operands>
void PointAtInputs(Inputs& inputs, Operands& operands) {
  operands[kA] = &inputs.a;
  operands[kB] = &inputs.b;
  if (inputs.c) operands[kC] = &*inputs.c;
  if (inputs.bias) operands[kBias] = &*inputs.bias;
  if (inputs.row_scale) operands[kRowScale] = &*inputs.row_scale;
  if (inputs.col_scale) operands[kColScale] = &*inputs.col_scale;
}

template <typename Kind, typename Operands>
void PointAtOperands(Kind& op, Operands& operands) {
  if constexpr (std::is_same_v<const Kind, const Matmul>) {
    PointAtInputs(op.inputs, operands);
    operands[kD] = &op.d;
  } else {
    PointAtInputs(std::get<MatmulInputs>(op.scores), operands);
    operands[kValues] = &op.values;
    operands[kIndices] = &op.indices;
  }
}

template <typename Kind>
std::optional<Joinable> JoinableOf(const Kind& op, const MatmulInputs* inputs) {
  std::optional<Joinable> joinable;
  if (inputs != nullptr && op.loops.empty() && inputs->a.size[kBatch] == 1 &&
      inputs->options.may_be_joined()) {
    joinable.emplace().inputs = inputs;
    PointAtOperands(op, joinable->operands);
  }
  return joinable;
}

// Whether `matches` holds for each operand of two products of equal options.
template <typename Matches>
bool AllMatch(const Joinable& x, const Joinable& y, Matches matches) {
  if (x.inputs->alpha != y.inputs->alpha || x.inputs->beta != y.inputs->beta ||
      x.inputs->options != y.inputs->options ||
      x.inputs->result_type != y.inputs->result_type)
    return false;
  for (int role = 0; role < kRoles; ++role) {
    const MatrixBatch* p = x.operands[role];
    const MatrixBatch* q = y.operands[role];
    if ((p == nullptr) != (q == nullptr)) return false;
    if (p != nullptr &&
        (p->dtype != q->dtype || p->space != q->space ||
         p->conjugate != q->conjugate || !matches(*p, *q, role)))
      return false;
  }
  return true;
}

template <typename Kind>
Kind JoinOps(std::span<const Kind* const> ops, int axis) {
  using Part = std::array<const MatrixBatch*, kRoles>;
  absl::InlinedVector<Part, 128> parts;
  int64_t size = 0;
  for (const Kind* op : ops) {
    Part& part = parts.emplace_back();
    PointAtOperands(*op, part);
    size += part[kA]->size[axis];
  }

  Kind joined = *ops.front();
  std::array<MatrixBatch*, kRoles> operands = {};
  PointAtOperands(joined, operands);
  auto stacks = std::make_shared<std::array<Stack, kRoles>>();
  for (int role = 0; role < kRoles; ++role) {
    if (operands[role] == nullptr || (axis == kRows && role == kB)) continue;
    MatrixBatch& matrices = *operands[role];
    const bool stacked =
        axis == kRows
            ? HasOwnRows(role)
            : IsResult(role) || !absl::c_all_of(parts, [&](const Part& part) {
                return *part[role] == matrices;
              });
    if (stacked) {
      Stack& stack = (*stacks)[role];
      stack.axis = axis;
      stack.parts.reserve(parts.size());
      int64_t begin = 0;
      for (const Part& part : parts) {
        const MatrixBatch& own = *part[role];
        stack.parts.push_back({reinterpret_cast<intptr_t>(own.data) -
                                   reinterpret_cast<intptr_t>(matrices.data),
                               {begin, own.size[axis]}});
        begin += own.size[axis];
      }
      matrices.stack = &stack;
      // Along the batch, a stride of 0 would mean a broadcast.
      matrices.stride[axis] = axis == kRows ? RowStep(matrices, role) : 1;
    }
    matrices.size[axis] = size;
  }
  joined.stacks = std::move(stacks);
  return joined;
}

}  // namespace

std::optional<Joinable> Joinable::Of(const Matmul& op) {
  return JoinableOf(op, &op.inputs);
}

std::optional<Joinable> Joinable::Of(const TopK& op) {
  return JoinableOf(op, std::get_if<MatmulInputs>(&op.scores));
}

bool AreAlike(const Joinable& x, const Joinable& y) {
  return AllMatch(x, y,
                  [](const MatrixBatch& p, const MatrixBatch& q, int /*role*/) {
                    return p.size == q.size && p.stride == q.stride;
                  });
}

bool ShareColumns(const Joinable& x, const Joinable& y) {
  return x.inputs->b == y.inputs->b &&
         AllMatch(
             x, y, [](const MatrixBatch& p, const MatrixBatch& q, int role) {
               return p.size[kCols] == q.size[kCols] &&
                      (p.size[kCols] == 1 ||
                       p.stride[kCols] == q.stride[kCols]) &&
                      (HasOwnRows(role) ? RowStep(p, role) == RowStep(q, role)
                                        : p.data == q.data);
             });
}

Matmul Join(std::span<const Matmul* const> parts, int axis) {
  return JoinOps(parts, axis);
}

TopK Join(std::span<const TopK* const> parts, int axis) {
  return JoinOps(parts, axis);
}

}  // namespace remul::server
