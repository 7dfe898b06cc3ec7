#ifndef REMUL_CLIENT_CPP_BACKOFF_H_
#define REMUL_CLIENT_CPP_BACKOFF_H_

// Trying again what a full server has refused.

#include <optional>
#include <thread>

#include "absl/status/status.h"
#include "client/cpp/deadline.h"
#include "common/retry.h"

namespace remul::internal {

// The waits between the attempts of one call. They begin at the server's delay
// and double, with jitter.
class Backoff {
 public:
  // When to try again after `failure`. Nothing if that has no retry delay, or
  // the wait would pass `deadline`, or without one a minute of refusals.
  std::optional<Deadline> Next(const absl::Status& failure, Deadline deadline);

 private:
  int refusals_ = 0;
  Deadline first_refusal_;
};

// Calls `attempt` until it is not refused, or just once unless `retry`. After
// giving up it drops the retry delay, so that no caller starts over.
template <typename Attempt>
absl::Status Insist(bool retry, Deadline deadline, const Attempt& attempt) {
  for (Backoff backoff;;) {
    absl::Status status = attempt();
    if (status.ok() || !retry) return status;
    const std::optional<Deadline> next = backoff.Next(status, deadline);
    if (!next) {
      status.ErasePayload(kRetryKey);
      return status;
    }
    std::this_thread::sleep_until(*next);
  }
}

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BACKOFF_H_
