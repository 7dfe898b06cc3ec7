#include "server/job/join.h"

#include <memory>

#include "absl/algorithm/container.h"

namespace remul::server {
namespace {

bool IsResult(int role) {
  return role == kD || role == kValues || role == kIndices;
}
bool HasOwnRows(int role) {
  return role != kB && role != kBias && role != kColScale;
}

// The stride between a block's rows. One row counts as packed.
int64_t RowStep(const MatrixBatch& matrices, int role) {
  if (matrices.size[kRows] > 1) return matrices.stride[kRows];
  return role == kRowScale ? 1 : matrices.size[kCols];
}

// Whether `matches` holds for each block of two products of equal options.
template <typename Matches>
bool AllMatch(const Product& x, const Product& y, Matches matches) {
  if (x.alpha != y.alpha || x.beta != y.beta || x.options != y.options ||
      x.d.dtype != y.d.dtype)
    return false;
  for (int role = 0; role < kRoles; ++role) {
    const MatrixBatch& p = x[role];
    const MatrixBatch& q = y[role];
    if ((p.data == nullptr) != (q.data == nullptr)) return false;
    if (p.data != nullptr &&
        (p.dtype != q.dtype || p.space != q.space ||
         p.conjugate != q.conjugate || !matches(p, q, role)))
      return false;
  }
  return true;
}

}  // namespace

bool AreAlike(const Product& x, const Product& y) {
  return AllMatch(x, y,
                  [](const MatrixBatch& p, const MatrixBatch& q, int /*role*/) {
                    return p.size == q.size && p.stride == q.stride;
                  });
}

bool ShareColumns(const Product& x, const Product& y) {
  return x.b == y.b &&
         AllMatch(
             x, y, [](const MatrixBatch& p, const MatrixBatch& q, int role) {
               return p.size[kCols] == q.size[kCols] &&
                      (p.size[kCols] == 1 ||
                       p.stride[kCols] == q.stride[kCols]) &&
                      (HasOwnRows(role) ? RowStep(p, role) == RowStep(q, role)
                                        : p.data == q.data);
             });
}

Product Join(std::span<const Product* const> parts, int axis) {
  Product joined = *parts.front();
  auto stacks = std::make_shared<std::array<Stack, kRoles>>();
  int64_t size = 0;
  for (const Product* part : parts) size += part->d.size[axis];
  for (int role = 0; role < kRoles; ++role) {
    MatrixBatch& matrices = joined[role];
    if (axis == kRows && role == kB) continue;
    const bool stacked =
        matrices.data != nullptr &&
        (axis == kRows ? HasOwnRows(role)
                       : IsResult(role) ||
                             !absl::c_all_of(parts, [&](const Product* part) {
                               return (*part)[role] == matrices;
                             }));
    if (stacked) {
      Stack& stack = (*stacks)[role];
      stack.axis = axis;
      stack.parts.reserve(parts.size());
      int64_t begin = 0;
      for (const Product* part : parts) {
        const MatrixBatch& own = (*part)[role];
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

}  // namespace remul::server
