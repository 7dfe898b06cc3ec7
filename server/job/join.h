#ifndef REMUL_SERVER_JOB_JOIN_H_
#define REMUL_SERVER_JOB_JOIN_H_

#include <array>
#include <optional>
#include <span>

#include "server/job/ops.h"

namespace remul::server {

// Joins matrix products into one, whose operands are stacks.

// An op that is one matrix product, and may run as a part of a larger one.
struct Joinable {
  static std::optional<Joinable> Of(const Matmul& op);
  static std::optional<Joinable> Of(const TopK& op);

  const MatmulInputs* inputs;
  // By role, and null where it has none.
  std::array<const MatrixBatch*, kRoles> operands;
};

// Whether two differ in nothing but their addresses.
bool AreAlike(const Joinable& x, const Joinable& y);

// Whether two differ in nothing but their rows: a, c, the row scales and the
// results, which are laid out alike.
bool ShareColumns(const Joinable& x, const Joinable& y);

// Along kBatch if all of `parts` AreAlike, or along kRows if all ShareColumns.
Matmul Join(std::span<const Matmul* const> parts, int axis);
TopK Join(std::span<const TopK* const> parts, int axis);

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_JOIN_H_
