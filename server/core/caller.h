#ifndef REMUL_SERVER_CORE_CALLER_H_
#define REMUL_SERVER_CORE_CALLER_H_

#include <atomic>
#include <chrono>
#include <cstdint>

#include "absl/status/status.h"

namespace remul::server {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

// Whom names, handles and budgets belong to.
enum class Tenant : uint32_t {  // NOLINT(performance-enum-size)
  // What the server holds for itself.
  kServer,
  // Callers that do not identify themselves.
  kDefault,
};

// Who asks for something, and whether they still want it.
struct Caller {
  // CANCELLED or DEADLINE_EXCEEDED once they do not.
  absl::Status Check(Time now) const {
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
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_CALLER_H_
