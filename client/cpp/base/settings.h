#ifndef REMUL_CLIENT_CPP_BASE_SETTINGS_H_
#define REMUL_CLIENT_CPP_BASE_SETTINGS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/base/endpoint.h"
#include "client/cpp/base/tls.h"
#include "remul/connect_options.h"

namespace remul::internal {

// The arguments of Client::Connect, checked, with the environment's defaults
// filled in and the files read.
struct Settings {
  static absl::StatusOr<Settings> Create(std::string address,
                                         ConnectOptions options);

  // True if the socket is used without asking the address about it.
  bool socket_alone() const {
    return options.transport == Transport::kLocal && !options.socket.empty();
  }

  std::vector<Endpoint> addresses;
  // Its token and TLS options are superseded by those below.
  ConnectOptions options;
  // Empty for none.
  std::string token;
  std::optional<Tls> tls;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BASE_SETTINGS_H_
