#ifndef REMUL_CLIENT_CPP_TRANSPORT_LOCAL_PARTS_H_
#define REMUL_CLIENT_CPP_TRANSPORT_LOCAL_PARTS_H_

// Requests that may be too long for a packet.

#include "absl/status/status.h"
#include "client/cpp/request/request.h"
#include "client/cpp/transport/local/connection.h"

namespace remul::internal {

// True if the request and its response each fit a packet.
bool FitsPacket(Request& request);

// Sends an Execute as several that do, one after another, and joins their
// responses. Ops that read each other stay together. This spoils the message.
absl::Status CallInParts(LocalConnection& connection, Request& request,
                         bool retry);

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_TRANSPORT_LOCAL_PARTS_H_
