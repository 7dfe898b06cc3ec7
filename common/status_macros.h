#ifndef REMUL_COMMON_STATUS_MACROS_H_
#define REMUL_COMMON_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

// Returns from the calling function if the absl::Status is not OK.
#define REMUL_RETURN_IF_ERROR(...)                                     \
  do {                                                                 \
    if (absl::Status remul_status = (__VA_ARGS__); !remul_status.ok()) \
      return remul_status;                                             \
  } while (false)

// Assigns the value of an absl::StatusOr to `target`, or returns its error.
#define REMUL_ASSIGN_OR_RETURN(target, ...)                                \
  REMUL_ASSIGN_OR_RETURN_AS(REMUL_CONCAT(remul_result_, __LINE__), target, \
                            __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define REMUL_ASSIGN_OR_RETURN_AS(result, target, ...) \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define REMUL_CONCAT(a, b) REMUL_CONCAT_EXPANDED(a, b)
#define REMUL_CONCAT_EXPANDED(a, b) a##b

#endif  // REMUL_COMMON_STATUS_MACROS_H_
