#ifndef REMUL_TESTS_SUPPORT_STATUS_TESTING_H_
#define REMUL_TESTS_SUPPORT_STATUS_TESTING_H_

// GoogleTest assertions on absl::Status and absl::StatusOr.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "common/status_macros.h"

namespace remul {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a failure with `code` whose message contains `text`.
MATCHER_P2(FailsWith, code, text, "") {
  const absl::Status status = StatusOf(arg);
  *result_listener << "which is " << status;
  return status.code() == code &&
         std::string(status.message()).find(text) != std::string::npos;
}

}  // namespace remul

#define REMUL_ASSERT_OK(...) \
  ASSERT_EQ(::remul::StatusOf(__VA_ARGS__), absl::OkStatus())

// Assigns the value of an absl::StatusOr to `target`, or fails the test.
#define REMUL_ASSERT_OK_AND_ASSIGN(target, ...)                                \
  REMUL_ASSERT_OK_AND_ASSIGN_AS(REMUL_CONCAT(remul_result_, __LINE__), target, \
                                __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define REMUL_ASSERT_OK_AND_ASSIGN_AS(result, target, ...) \
  auto result = (__VA_ARGS__);                             \
  REMUL_ASSERT_OK(result);                                 \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // REMUL_TESTS_SUPPORT_STATUS_TESTING_H_
