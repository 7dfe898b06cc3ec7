#include "server/core/algorithm.h"

#include <charconv>
#include <iterator>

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
  // Every reply has one, so it is made without StrCat.
  char text[16];
  for (int i = 0; i < 8; ++i)
    text[i] = "0123456789abcdef"[family >> (28 - 4 * i) & 15];
  text[8] = '-';
  return {text, std::to_chars(text + 9, std::end(text), index).ptr};
}

}  // namespace remul::server
