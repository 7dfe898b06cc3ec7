#include "client/cpp/backoff.h"

#include <algorithm>
#include <random>

namespace remul::internal {

std::optional<Deadline> Backoff::Next(const absl::Status& failure,
                                      Deadline deadline) {
  // The doubling stops here, unless the server asks for more.
  constexpr int64_t kLongestMs = 1000;
  constexpr std::chrono::seconds kPatience{60};
  const int64_t asked_ms = std::min<int64_t>(RetryMs(failure), 3600'000);
  if (!absl::IsResourceExhausted(failure) || asked_ms <= 0) return std::nullopt;

  const Deadline now = SteadyClock::now();
  if (refusals_ == 0) first_refusal_ = now;
  const Deadline end =
      deadline == kNever ? first_refusal_ + kPatience : deadline;
  const int64_t least_us =
      1000 * std::max(asked_ms, std::min(asked_ms << std::min(refusals_++, 10),
                                         kLongestMs));
  thread_local std::minstd_rand random(std::random_device{}());
  const Deadline next =
      now + std::chrono::microseconds(std::uniform_int_distribution<int64_t>(
                least_us, least_us * 3 / 2)(random));
  return next < end ? std::optional(next) : std::nullopt;
}

}  // namespace remul::internal
