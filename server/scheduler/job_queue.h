#ifndef REMUL_SERVER_SCHEDULER_JOB_QUEUE_H_
#define REMUL_SERVER_SCHEDULER_JOB_QUEUE_H_

#include <deque>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/backend/device.h"
#include "server/executor/stages.h"
#include "server/job/job.h"

namespace remul::server {

// When a run would begin on the device, and its seconds for each estimated one.
struct RunForecast {
  // Whether one of this estimate would end by `deadline`.
  bool EndsBy(double estimate, Time deadline) const {
    return factor * estimate <= Seconds(deadline - start);
  }

  Time start;
  double factor = 0;
};

// Jobs that wait for one track of one device, oldest first. It has no threads
// or clock of its own.
class JobQueue {
 public:
  using Jobs = std::vector<std::unique_ptr<Job>>;

  JobQueue(Track track, const DeviceTraits& traits, bool merge)
      : track_(track), traits_(traits), merge_(merge) {}

  bool empty() const { return jobs_.empty(); }
  size_t size() const { return jobs_.size(); }
  // The sum of the jobs' expected_seconds.
  double expected_seconds() const { return empty() ? 0 : expected_seconds_; }
  // Requires the job's estimate.
  void Push(std::unique_ptr<Job> job);

  // These require !empty().
  const Job& front() const { return *jobs_.front(); }
  // Whether the next job could take others with it.
  bool NextMayMerge() const;
  std::unique_ptr<Job> PopAlone();
  // The next job, with those already waiting that can run as one with it and
  // would not make that end too late. A job that is no longer wanted comes
  // alone.
  Jobs Pop(Time now, const RunForecast& forecast = {});

  // Moves every job that `take` accepts to `taken`.
  void TakeIf(absl::FunctionRef<bool(const Job&)> take, Jobs& taken) {
    Extract(jobs_.size(), taken, take);
  }

 private:
  // Moves those of the first `count` jobs that `take` accepts to `taken`.
  void Extract(size_t count, Jobs& taken,
               absl::FunctionRef<bool(const Job&)> take);

  const Track track_;
  const DeviceTraits& traits_;
  const bool merge_;
  std::deque<std::unique_ptr<Job>> jobs_;
  double expected_seconds_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_JOB_QUEUE_H_
