#ifndef REMUL_COMMON_RETRY_H_
#define REMUL_COMMON_RETRY_H_

// A status with a retry delay says that nothing of its call has run, and that
// waiting can help.

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"

namespace remul {

// Its name as a gRPC trailer, and as a status's payload.
inline constexpr char kRetryKey[] = "remul-retry-ms";

inline absl::Status WithRetryMs(absl::Status status, int64_t milliseconds) {
  if (milliseconds > 0)
    status.SetPayload(kRetryKey, absl::Cord(std::to_string(milliseconds)));
  return status;
}

// 0 if it has none.
inline int64_t RetryMs(const absl::Status& status) {
  const auto text = status.GetPayload(kRetryKey);
  int64_t milliseconds = 0;
  return text && absl::SimpleAtoi(std::string(*text), &milliseconds)
             ? milliseconds
             : 0;
}

}  // namespace remul

#endif  // REMUL_COMMON_RETRY_H_
