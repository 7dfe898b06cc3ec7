#include "server/daemon/address.h"

#include <arpa/inet.h>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "server/core/field.h"

namespace remul::server {

absl::StatusOr<Address> Address::Parse(const char* flag,
                                       const std::string& text) {
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (colon == std::string::npos || colon == 0 ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port > 65535) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%s is %s; give HOST:PORT, such as 127.0.0.1:7365",
                        flag, Quoted(text)));
  }
  return Address{text.substr(0, colon), static_cast<int>(port)};
}

bool Address::IsLoopback() const {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1)
    return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  return absl::EqualsIgnoreCase(host, "localhost") || host == "[::1]";
}

}  // namespace remul::server
