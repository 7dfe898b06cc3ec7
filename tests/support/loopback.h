#ifndef REMUL_TESTS_SUPPORT_LOOPBACK_H_
#define REMUL_TESTS_SUPPORT_LOOPBACK_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace remul {

// Binds a TCP socket to a free port of 127.0.0.1, and returns "127.0.0.1:PORT".
absl::StatusOr<std::string> BindToLoopback(const UniqueFd& socket);

}  // namespace remul

#endif  // REMUL_TESTS_SUPPORT_LOOPBACK_H_
