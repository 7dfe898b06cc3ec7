#ifndef REMUL_CONNECT_OPTIONS_H_
#define REMUL_CONNECT_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"

namespace remul {

enum class Transport : uint8_t { kAuto, kGrpc, kLocal };

// "auto", "grpc" or "local".
const char* TransportName(Transport transport);

// The files are PEM, and are read by Client::Connect.
struct TlsOptions {
  // The path of the authorities that may sign the server's certificate.
  // Default: $REMUL_TLS_CA, else the system's.
  std::string ca;
  // The paths of the client's own certificate and key, for mutual TLS.
  // Default: $REMUL_TLS_CERT and $REMUL_TLS_KEY.
  std::string cert;
  std::string key;
  // What the server's certificate must be for. Default: the address's host.
  std::string server_name;
  // False turns TLS off, whatever the environment says.
  bool enabled = true;
};

struct ConnectOptions {
  // kAuto takes the local lane if the server is on this host, else gRPC.
  Transport transport = Transport::kAuto;
  // The local lane's socket. Default: the path that the server gives.
  std::string socket;
  // How many connections carry a call's large arrays each way, from 1 to 64.
  int connections = 5;
  // The most shared memory that is kept idle for copying plain arrays through.
  int64_t staging_bytes = int64_t{2} << 30;
  // For connecting, and for connecting again after the server was lost.
  absl::Duration timeout = absl::Seconds(10);
  // The bearer token; empty for none. Default: $REMUL_TOKEN.
  std::optional<std::string> token;
  // Default: on if one of its three variables is set.
  std::optional<TlsOptions> tls;
  // Whether a call that a full queue refuses is made again, with back-off,
  // until its timeout. Without one it gives up after a minute.
  bool retry = true;
};

}  // namespace remul

#endif  // REMUL_CONNECT_OPTIONS_H_
