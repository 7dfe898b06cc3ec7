#ifndef REMUL_SERVER_SCHEDULER_MERGE_WAIT_H_
#define REMUL_SERVER_SCHEDULER_MERGE_WAIT_H_

#include "server/core/caller.h"

namespace remul::server {

// Callers in a closed loop split into two groups that take turns: one waits
// while the other runs. If their runs cost far more than a round trip, and much
// of that cost is shared, it pays to let the first group finish and come back,
// and run both as one. This decides when one queue does so. It stops trying for
// a while when that fails, as it does for callers who do not loop.
class MergeWait {
 public:
  // A run of `jobs` has ended. It took `seconds`, of which `shared_seconds`
  // would have served any number of jobs.
  void OnFinish(int jobs, double seconds, double shared_seconds, Time now);
  void OnArrival(Time now);
  // A run begins. `took_all` if no job was left waiting.
  void OnStart(bool took_all);

  // Whether the next run, if it can merge, should not begin yet. `running` if
  // one of the queue's runs is unfinished.
  bool Holds(Time now, bool running) const {
    return (pays_ && running) || (missing_ > 0 && now < until_);
  }
  // When it stops waiting for callers.
  Time until() const { return until_; }

 private:
  // Going by the last run.
  bool pays_ = false;
  // The callers that it waits for, and those of them that are not back.
  int awaited_ = 0;
  int missing_ = 0;
  Time until_;
  // How many more runs are not to wait, and how many after the last failure.
  int skip_ = 0;
  int backoff_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_MERGE_WAIT_H_
