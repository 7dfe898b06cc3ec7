#ifndef REMUL_SERVER_TRANSPORT_LOCAL_LISTENER_H_
#define REMUL_SERVER_TRANSPORT_LOCAL_LISTENER_H_

#include <sys/types.h>

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/unique_fd.h"

namespace remul::server {

// A path for the socket of the daemon on `port`, in a folder that is this
// user's alone and is made if need be.
absl::StatusOr<std::string> DefaultSocketPath(int port);

// A listening SEQPACKET socket, and its file.
class Listener {
 public:
  // Takes over a socket file that a dead daemon left, and no other file.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const std::string& path,
                                                        mode_t mode);

  Listener(std::string path, UniqueFd fd)
      : path_(std::move(path)), fd_(std::move(fd)) {}
  ~Listener();

  int fd() const { return fd_.get(); }

 private:
  const std::string path_;
  const UniqueFd fd_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_LOCAL_LISTENER_H_
