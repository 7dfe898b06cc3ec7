#ifndef REMUL_SERVER_SERVICE_CALL_H_
#define REMUL_SERVER_SERVICE_CALL_H_

#include <cstdint>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/core/caller.h"

namespace remul::server {

// What a transport knows about a call. It outlives the call.
struct CallContext {
  // The request's own lease, or else the connection's.
  const std::string& Lease(const std::string& requested) const {
    return requested.empty() && lease != nullptr ? *lease : requested;
  }

  Caller caller;
  // The connection's, on the local lane.
  const std::string* lease = nullptr;
  int64_t max_response_bytes = 0;
};

// Answers a call. It is called once, on any thread, and must not block.
using Done = absl::AnyInvocable<void(absl::Status)>;

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_CALL_H_
