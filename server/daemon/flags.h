#ifndef REMUL_SERVER_DAEMON_FLAGS_H_
#define REMUL_SERVER_DAEMON_FLAGS_H_

#include <string>
#include <variant>
#include <vector>

#include "server/daemon/logging.h"
#include "server/daemon/server.h"
#include "server/daemon/tls_files.h"

namespace remul::server {

struct Flags {
  std::string devices = "auto";
  CudaOptions cuda;
  TlsFiles tls;
  // A path.
  std::string tokens;
  LogOptions log;
  // Only ask the daemon that these flags describe whether it is serving.
  bool probe = false;
  // Only try the devices and read the files.
  bool check = false;
  ServerOptions server;
  // To be logged.
  std::vector<std::string> warnings;
};

// Reads the command line, the file of --config and the environment, in that
// order of precedence. Gives an exit code instead once it has printed help or
// an error.
std::variant<Flags, int> ParseFlags(int argc, const char* const* argv);

}  // namespace remul::server

#endif  // REMUL_SERVER_DAEMON_FLAGS_H_
