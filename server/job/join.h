#ifndef REMUL_SERVER_JOB_JOIN_H_
#define REMUL_SERVER_JOB_JOIN_H_

#include <cstdint>
#include <span>

#include "server/job/job.h"

namespace remul::server {

// Joins products that may_be_joined() into one, whose operands are stacks.

// Whether two differ in nothing but their addresses.
bool AreAlike(const Product& x, const Product& y);

// Whether two differ in nothing but their rows: a, c, the row scales and the
// results, which are laid out alike.
bool ShareColumns(const Product& x, const Product& y);

// Along kBatch if all of `parts` AreAlike, or along kRows if all ShareColumns.
Product Join(std::span<const Product* const> parts, int axis);

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_JOIN_H_
