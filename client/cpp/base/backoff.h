#ifndef REMUL_CLIENT_CPP_BASE_BACKOFF_H_
#define REMUL_CLIENT_CPP_BASE_BACKOFF_H_

// Trying again what a full server has refused.

#include <algorithm>
#include <optional>
#include <random>
#include <thread>

#include "absl/status/status.h"
#include "client/cpp/base/deadline.h"
#include "common/retry.h"

namespace remul::internal {

// The waits between the attempts of one call. They begin at the server's delay
// and double, with jitter.
class Backoff {
 public:
  // When to try again after `failure`. Nothing if that has no retry delay, or
  // the wait would pass `deadline`, or without one a minute of refusals.
  std::optional<Deadline> Next(const absl::Status& failure, Deadline deadline) {
    // The doubling stops here, unless the server asks for more.
    constexpr int64_t kLongestMs = 1000;
    constexpr std::chrono::seconds kPatience{60};
    const int64_t asked_ms = std::min<int64_t>(RetryMs(failure), 3600'000);
    if (!absl::IsResourceExhausted(failure) || asked_ms <= 0)
      return std::nullopt;

    const Deadline now = SteadyClock::now();
    if (refusals_ == 0) first_refusal_ = now;
    const Deadline end =
        deadline == kNever ? first_refusal_ + kPatience : deadline;
    const int64_t least_us =
        1000 *
        std::max(asked_ms,
                 std::min(asked_ms << std::min(refusals_++, 10), kLongestMs));
    thread_local std::minstd_rand random(std::random_device{}());
    const Deadline next =
        now + std::chrono::microseconds(std::uniform_int_distribution<int64_t>(
                  least_us, least_us * 3 / 2)(random));
    return next < end ? std::optional(next) : std::nullopt;
  }

 private:
  int refusals_ = 0;
  Deadline first_refusal_;
};

// Calls `attempt` until it is not refused, or just once unless `retry`. After
// giving up it drops the retry delay, so that no caller starts over.
template <typename Attempt>
absl::Status CallWithRetries(bool retry, Deadline deadline,
                             const Attempt& attempt) {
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

#endif  // REMUL_CLIENT_CPP_BASE_BACKOFF_H_
