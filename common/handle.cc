#include "common/handle.h"

#include <unistd.h>

#include <array>
#include <cstdlib>

#include "absl/strings/escaping.h"

namespace remul {
namespace {

constexpr size_t kBytes = 16;

}  // namespace

std::string NewHandle() {
  // None are made ahead, since a forked child would repeat them.
  std::array<char, kBytes> entropy;
  // It cannot fail on a kernel that has the call, and there is no safe
  // substitute.
  if (getentropy(entropy.data(), entropy.size()) != 0) std::abort();
  return absl::BytesToHexString({entropy.data(), entropy.size()});
}

bool IsHandle(std::string_view text) {
  return text.size() == 2 * kBytes &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace remul
