#include "server/executor/step_history.h"

#include <algorithm>

namespace remul::server {
namespace {

// A step is too long from this many times what it should take.
constexpr double kOverrun = 2;
// One measurement may be a stall that has nothing to do with the step.
constexpr double kLargestCut = 32;
// Causes pass, so after this many steps it tries longer ones again.
constexpr int kStepsUntilRetry = 256;

}  // namespace

void StepHistory::AddStep(double estimate, double measured) {
  measured_ = true;
  if (++steps_ == kStepsUntilRetry) {
    steps_ = 0;
    most_estimate_ *= 2;
    long_estimate_ = 0;
    cutting_is_futile_ = false;
  }
  if (measured < step_seconds_)
    most_estimate_ = std::max(
        most_estimate_, estimate * (2 * measured < step_seconds_ ? 3 : 1.5));
  if (measured <= kOverrun * step_seconds_ || estimate == 0 ||
      cutting_is_futile_)
    return;
  if (2 * estimate <= long_estimate_ && measured > 0.75 * long_measured_) {
    cutting_is_futile_ = true;
    most_estimate_ = kUnlimited;
    return;
  }
  long_estimate_ = estimate;
  long_measured_ = measured;
  most_estimate_ =
      std::min(most_estimate_,
               estimate * std::max(step_seconds_ / measured, 1 / kLargestCut));
}

}  // namespace remul::server
