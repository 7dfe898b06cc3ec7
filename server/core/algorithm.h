#ifndef REMUL_SERVER_CORE_ALGORITHM_H_
#define REMUL_SERVER_CORE_ALGORITHM_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace remul::server {

// One of the ways in which a device can run a product.
struct Algorithm {
  static constexpr int kMost = 64;

  // An error's message starts with "algorithm".
  static absl::StatusOr<Algorithm> FromToken(std::string_view token);
  std::string ToToken() const;

  // Equal for devices that list the same algorithms in the same order.
  uint32_t family = 0;
  int index = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_ALGORITHM_H_
