#ifndef REMUL_SERVER_SERVICE_CALL_H_
#define REMUL_SERVER_SERVICE_CALL_H_

#include <cstdint>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "common/status_macros.h"
#include "server/core/caller.h"
#include "server/store/store.h"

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

  // CallLog::Begin sets these.
  const char* method = "";
  uint64_t id = 0;
  // What the service has counted for it. The transport drops this once the
  // reply has been sent.
  mutable Budget::Reservation queued;
};

// Counts a call against the queue's budget: its ops, and the bytes of tensors
// in its request and its response. Replaces what it had counted.
inline absl::Status CountQueued(Store& store, const CallContext& context,
                                int64_t ops, int64_t message_bytes) {
  // What the server holds for one op besides its tensors, roughly.
  constexpr int64_t kBytesPerOp = 4096;
  context.queued = {};
  // Such tensors are held twice: in their message, and pinned.
  REMUL_ASSIGN_OR_RETURN(
      context.queued,
      store.budget.Reserve(store.queued, context.caller.tenant,
                           ops * kBytesPerOp + 2 * message_bytes,
                           context.caller.connection));
  return absl::OkStatus();
}

// Answers a call. It is called once, on any thread, and must not block.
using Done = absl::AnyInvocable<void(absl::Status)>;

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_CALL_H_
