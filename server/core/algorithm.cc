#include "server/core/algorithm.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "server/core/field.h"

namespace remul::server {

absl::StatusOr<Algorithm> Algorithm::FromToken(std::string_view token) {
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(absl::string_view(token.data(), token.size()), '-');
  Algorithm algorithm;
  if (absl::SimpleHexAtoi(parts.first, &algorithm.family) &&
      absl::SimpleAtoi(parts.second, &algorithm.index) &&
      algorithm.index >= 0 && algorithm.index < kMost &&
      algorithm.ToToken() == token)
    return algorithm;
  return absl::InvalidArgumentError(
      absl::StrCat("algorithm is ", Quoted(token),
                   ", which is no token; give one from a response, or none"));
}

std::string Algorithm::ToToken() const {
  return absl::StrCat(absl::Hex(family, absl::kZeroPad8), "-", index);
}

}  // namespace remul::server
