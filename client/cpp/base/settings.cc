#include "client/cpp/base/settings.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"

namespace remul::internal {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Drops what a text file adds around a token. No error shows any of it.
absl::StatusOr<std::string> CleanToken(const std::string& text) {
  std::string token(
      absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF")));
  if (token.size() <= 1024 &&
      std::all_of(token.begin(), token.end(), absl::ascii_isgraph))
    return token;
  return absl::InvalidArgumentError(
      "the token must be at most 1024 visible ASCII characters, without spaces "
      "or line breaks");
}

TlsOptions WithDefaults(const std::optional<TlsOptions>& given) {
  TlsOptions tls = given.value_or(TlsOptions());
  if (tls.ca.empty()) tls.ca = Variable("REMUL_TLS_CA");
  if (tls.cert.empty() && tls.key.empty()) {
    tls.cert = Variable("REMUL_TLS_CERT");
    tls.key = Variable("REMUL_TLS_KEY");
  }
  if (!given)
    tls.enabled = !tls.ca.empty() || !tls.cert.empty() || !tls.key.empty();
  return tls;
}

}  // namespace

absl::StatusOr<Settings> Settings::Create(std::string address,
                                          ConnectOptions options) {
  if (options.connections < 1 || options.connections > 64) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "connections is %d; it must be from 1 to 64", options.connections));
  }
  if (options.staging_bytes < 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "staging_bytes is %d; it must be zero or more", options.staging_bytes));
  }
  if (address.empty()) address = Variable("REMUL_ADDRESS");
  if (address.empty()) address = "localhost:7365";

  Settings settings;
  REMUL_ASSIGN_OR_RETURN(settings.addresses, ParseAddresses(address));
  REMUL_ASSIGN_OR_RETURN(
      settings.token,
      CleanToken(options.token.value_or(Variable("REMUL_TOKEN"))));
  if (const TlsOptions tls = WithDefaults(options.tls); tls.enabled) {
    REMUL_ASSIGN_OR_RETURN(settings.tls, ReadTls(tls));
  }
  settings.options = std::move(options);
  if (settings.socket_alone() && settings.addresses.size() > 1) {
    return absl::InvalidArgumentError(
        "a socket leads to one daemon, but there are several addresses");
  }
  return settings;
}

}  // namespace remul::internal
