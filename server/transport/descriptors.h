#ifndef REMUL_SERVER_TRANSPORT_DESCRIPTORS_H_
#define REMUL_SERVER_TRANSPORT_DESCRIPTORS_H_

// What both lanes do as the process nears its limit of descriptors. Connections
// that are admitted leave the last few alone, so that a new caller can still be
// told why it is refused, and health checks answered.

#include "absl/status/status.h"
#include "common/unique_fd.h"

namespace remul::server {

// The RESOURCE_EXHAUSTED that a caller gets.
absl::Status OutOfDescriptors();

// Due before a connection is admitted.
absl::Status CheckDescriptorsRemain();

// Whether a connection that has not been admitted should make way for a new
// one.
bool DescriptorsAreScarce();

// Accepts from listening sockets, and never leaves a client waiting for a
// descriptor to come free.
class SocketAcceptor {
 public:
  SocketAcceptor();

  // The next connection, which does not block. If there is no descriptor for
  // it, it is closed, and the result is not valid.
  UniqueFd Accept(int listener);

 private:
  // Given up for a moment to turn a client away.
  UniqueFd spare_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_TRANSPORT_DESCRIPTORS_H_
