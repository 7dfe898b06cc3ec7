#include "server/scheduler/job_queue.h"

#include <algorithm>
#include <utility>

#include "server/executor/merger.h"

namespace remul::server {
namespace {

// Bounds the search for jobs to merge, however long the queue is.
constexpr size_t kMergeReach = 512;

// When a merged run should end for the job's sake. That leaves a tenth of its
// time for the reply, and for an error in the forecast.
Time DueTime(const Job& job) {
  return job.caller.deadline - (job.caller.deadline - job.admitted) / 10;
}

}  // namespace

void JobQueue::Push(std::unique_ptr<Job> job) {
  // Starting anew keeps rounding errors from adding up.
  expected_seconds_ = expected_seconds() + job->expected_seconds;
  jobs_.push_back(std::move(job));
}

void JobQueue::Extract(size_t count, Jobs& taken,
                       absl::FunctionRef<bool(const Job&)> take) {
  const auto end =
      jobs_.begin() + static_cast<ptrdiff_t>(std::min(count, jobs_.size()));
  for (auto job = jobs_.begin(); job != end; ++job) {
    if (!take(**job)) continue;
    expected_seconds_ -= (*job)->expected_seconds;
    taken.push_back(std::move(*job));
  }
  jobs_.erase(std::remove(jobs_.begin(), end, nullptr), end);
}

bool JobQueue::NextMayMerge() const {
  return merge_ && Merger(*jobs_.front(), track_, traits_).open();
}

std::unique_ptr<Job> JobQueue::PopAlone() {
  std::unique_ptr<Job> job = std::move(jobs_.front());
  jobs_.pop_front();
  expected_seconds_ -= job->expected_seconds;
  return job;
}

JobQueue::Jobs JobQueue::Pop(Time now, const RunForecast& forecast) {
  Jobs taken;
  const Job& first = *taken.emplace_back(PopAlone());
  if (!merge_ || jobs_.empty() || !first.caller.Check(now).ok()) return taken;
  Merger merger(first, track_, traits_);
  if (!merger.open()) return taken;
  double estimate = first.cost->seconds;
  Time due = DueTime(first);
  Extract(kMergeReach, taken, [&](const Job& job) {
    if (!merger.open()) return false;
    const double longer = estimate + job.cost->marginal_seconds;
    const Time sooner = std::min(due, DueTime(job));
    if (!forecast.EndsBy(longer, sooner) || !job.caller.Check(now).ok() ||
        !merger.TryAdd(job))
      return false;
    estimate = longer;
    due = sooner;
    return true;
  });
  return taken;
}

}  // namespace remul::server
