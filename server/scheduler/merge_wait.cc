#include "server/scheduler/merge_wait.h"

#include <algorithm>

#include "server/backend/operations.h"

namespace remul::server {
namespace {

// The longest wait, as shares of a run and of the part that merging saves.
constexpr double kRunShare = 0.5;
constexpr double kSharedShare = 0.75;
// No caller is back sooner.
constexpr double kRoundTripSeconds = 50e-6;
constexpr int kMostSkipped = 127;
// Two runs of more jobs than this could not be one.
constexpr int kMostJobs = StridedCopy::kMaxParts / 2;

}  // namespace

void MergeWait::OnFinish(int jobs, double seconds, double shared_seconds,
                         Time now) {
  const double wait =
      std::min(kRunShare * seconds, kSharedShare * shared_seconds);
  pays_ = wait >= kRoundTripSeconds && skip_ == 0 && jobs <= kMostJobs;
  skip_ = std::max(skip_ - 1, 0);
  awaited_ = missing_ = pays_ ? jobs : 0;
  until_ = now + FromSeconds(wait);
}

void MergeWait::OnArrival(Time now) {
  if (missing_ > 0 && now < until_) --missing_;
}

void MergeWait::OnStart(bool took_all) {
  if (awaited_ == 0) return;
  const bool paid = took_all && 4 * missing_ <= awaited_;
  // Unrelated callers fill a run now and then, by chance.
  backoff_ = paid ? backoff_ / 2 : std::min(2 * backoff_ + 1, kMostSkipped);
  skip_ = paid ? 0 : backoff_;
  pays_ = paid;
  awaited_ = missing_ = 0;
}

}  // namespace remul::server
