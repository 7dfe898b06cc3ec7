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

// Jobs that wait for one track of one device, oldest first. It has no threads
// or clock of its own.
class JobQueue {
 public:
  using Jobs = std::vector<std::unique_ptr<Job>>;

  JobQueue(Track track, const DeviceTraits& traits, bool merge)
      : track_(track), traits_(traits), merge_(merge) {}

  bool empty() const { return jobs_.empty(); }
  void Push(std::unique_ptr<Job> job) { jobs_.push_back(std::move(job)); }

  // Whether the next job could take others with it. Requires !empty().
  bool NextMayMerge() const;
  // The next job, with those already waiting that can run as one with it. A job
  // that is no longer wanted comes alone. Requires !empty().
  Jobs Pop(Time now);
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
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_JOB_QUEUE_H_
