#ifndef REMUL_CLIENT_CPP_BASE_DEADLINE_H_
#define REMUL_CLIENT_CPP_BASE_DEADLINE_H_

#include <algorithm>
#include <chrono>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace remul::internal {

using SteadyClock = std::chrono::steady_clock;
using Deadline = SteadyClock::time_point;

inline constexpr Deadline kNever = Deadline::max();

// How long a call may outlast its deadline, to be cancelled or to tidy up.
inline constexpr std::chrono::seconds kGrace{1};

inline Deadline After(absl::Duration timeout) {
  // No program outlasts this, and no clock overflows with it.
  constexpr absl::Duration kLongest = absl::Hours(10 * 365 * 24);
  if (timeout == absl::InfiniteDuration()) return kNever;
  return SteadyClock::now() + absl::ToChronoNanoseconds(std::clamp(
                                  timeout, absl::ZeroDuration(), kLongest));
}

// `deadline`, or `most` from now if that is earlier.
inline Deadline Sooner(SteadyClock::duration most, Deadline deadline = kNever) {
  return std::min(deadline, SteadyClock::now() + most);
}

inline bool HasPassed(Deadline deadline) {
  return deadline != kNever && SteadyClock::now() >= deadline;
}

inline absl::Status TimedOut() {
  return absl::DeadlineExceededError("the call's timeout has passed");
}

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BASE_DEADLINE_H_
