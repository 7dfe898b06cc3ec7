#include "server/scheduler/job_queue.h"

#include <algorithm>
#include <utility>

#include "server/executor/merger.h"

namespace remul::server {
namespace {

// Bounds the search for jobs to merge, however long the queue is.
constexpr size_t kMergeReach = 512;

}  // namespace

void JobQueue::Extract(size_t count, Jobs& taken,
                       absl::FunctionRef<bool(const Job&)> take) {
  const auto end =
      jobs_.begin() + static_cast<ptrdiff_t>(std::min(count, jobs_.size()));
  for (auto job = jobs_.begin(); job != end; ++job) {
    if (take(**job)) taken.push_back(std::move(*job));
  }
  jobs_.erase(std::remove(jobs_.begin(), end, nullptr), end);
}

bool JobQueue::NextMayMerge() const {
  return merge_ && Merger(*jobs_.front(), track_, traits_).open();
}

JobQueue::Jobs JobQueue::Pop(Time now) {
  Jobs taken;
  taken.push_back(std::move(jobs_.front()));
  jobs_.pop_front();
  if (!merge_ || jobs_.empty() || !taken[0]->caller.Check(now).ok())
    return taken;
  Merger merger(*taken[0], track_, traits_);
  if (merger.open()) {
    Extract(kMergeReach, taken, [&](const Job& job) {
      return merger.open() && job.caller.Check(now).ok() && merger.TryAdd(job);
    });
  }
  return taken;
}

}  // namespace remul::server
