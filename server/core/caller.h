#ifndef REMUL_SERVER_CORE_CALLER_H_
#define REMUL_SERVER_CORE_CALLER_H_

#include <atomic>
#include <chrono>
#include <cstdint>

#include "absl/status/status.h"

namespace remul::server {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

inline double Seconds(Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}
inline Clock::duration FromSeconds(double seconds) {
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(seconds));
}

// Whom names, handles and budgets belong to.
enum class Tenant : uint32_t {  // NOLINT(performance-enum-size)
  // What the server holds for itself.
  kServer,
  // Every caller of a server without tokens.
  kDefault,
  // Those that have tokens count from here.
  kFirstNamed,
};

// What one token stands for. It outlives every call and lease made with it.
struct Credential {
  Tenant tenant;
  std::atomic<double> weight = 1;
  // Once set, for good.
  std::atomic<bool> revoked = false;
};

// Who asks for something, and whether they still want it.
struct Caller {
  double weight() const {
    return credential != nullptr ? credential->weight.load() : 1;
  }
  bool revoked() const { return credential != nullptr && credential->revoked; }

  // An error once they do not, or may not.
  absl::Status Check(Time now) const {
    if (revoked())
      return absl::UnauthenticatedError("the token has been revoked");
    if (cancelled != nullptr && cancelled->load(std::memory_order_relaxed)) {
      return absl::CancelledError("the call was cancelled");
    }
    if (now >= deadline)
      return absl::DeadlineExceededError("the call's deadline passed");
    return absl::OkStatus();
  }

  Tenant tenant = Tenant::kDefault;
  Time deadline = Time::max();
  // Owned by the transport, and valid until the call has been answered.
  const std::atomic<bool>* cancelled = nullptr;
  // Null on a server without tokens.
  const Credential* credential = nullptr;
  // Tells connections apart. 0 is none.
  uint64_t connection = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_CALLER_H_
