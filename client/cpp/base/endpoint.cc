#include "client/cpp/base/endpoint.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace remul::internal {
namespace {

std::string HostOf(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  return host.starts_with('[') && host.ends_with(']')
             ? host.substr(1, host.size() - 2)
             : host;
}

std::string PortOf(const std::string& address) {
  return address.substr(address.rfind(':') + 1);
}

bool IsHostAndPort(const std::string& address) {
  const std::string host = HostOf(address);
  int port = 0;
  return host != address && !host.empty() &&
         absl::StrContains(host, ':') == address.starts_with('[') &&
         absl::SimpleAtoi(PortOf(address), &port) && port > 0 && port < 65536 &&
         std::all_of(address.begin(), address.end(), [](char letter) {
           return absl::ascii_isgraph(letter) && letter != '/';
         });
}

}  // namespace

std::string Endpoint::host() const { return HostOf(given); }

bool Endpoint::is_name() const {
  in_addr number;
  return !given.starts_with('[') &&
         inet_pton(AF_INET, host().c_str(), &number) != 1 &&
         !absl::EqualsIgnoreCase(host(), "localhost");
}

std::string Endpoint::ToString() const {
  return given == target ? given : absl::StrCat(given, " (", target, ")");
}

absl::StatusOr<std::vector<Endpoint>> ParseAddresses(const std::string& list) {
  const auto refuse = [](const std::string& text) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the address \"", absl::CHexEscape(text),
        "\" is not HOST:PORT, such as localhost:7365 or [::1]:7365"));
  };
  std::vector<Endpoint> endpoints;
  for (const auto part : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    const std::string address(absl::StripAsciiWhitespace(part));
    if (!IsHostAndPort(address)) return refuse(address);
    endpoints.push_back({address, address});
  }
  if (endpoints.empty()) return refuse(list);
  return endpoints;
}

absl::StatusOr<std::vector<Endpoint>> Resolve(const Endpoint& endpoint) {
  if (!endpoint.is_name()) return std::vector{endpoint};
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(endpoint.host().c_str(), PortOf(endpoint.given).c_str(),
                      &hints, &found)) {
    return absl::UnavailableError(absl::StrCat(
        "cannot resolve ", endpoint.given, ": ", gai_strerror(error)));
  }
  const absl::Cleanup release = [found] { freeaddrinfo(found); };
  std::vector<Endpoint> endpoints;
  for (const addrinfo* at = found; at != nullptr; at = at->ai_next) {
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    if (getnameinfo(at->ai_addr, at->ai_addrlen, host, sizeof(host), port,
                    sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV) != 0)
      continue;
    endpoints.push_back(
        {endpoint.given, at->ai_family == AF_INET6
                             ? absl::StrCat("[", host, "]:", port)
                             : absl::StrCat(host, ":", port)});
  }
  return endpoints;
}

}  // namespace remul::internal
