#ifndef REMUL_SERVER_SCHEDULER_LINE_H_
#define REMUL_SERVER_SCHEDULER_LINE_H_

#include <cstdint>
#include <deque>
#include <optional>

#include "absl/status/status.h"
#include "server/executor/run.h"
#include "server/scheduler/job_queue.h"
#include "server/scheduler/merge_wait.h"
#include "server/scheduler/speed_table.h"

namespace remul::server {

// A tenant's jobs of about one length, which run one after another. It measures
// how quickly they do, and so knows what can still meet its deadline. It has no
// threads or clock of its own.
class Line {
 public:
  // What it needs to know of a run when that ends.
  struct Started {
    uint64_t signature;
    int jobs;
    double estimate;
    bool took_all;
    // The part of the estimate that further jobs would have shared.
    double shared_share;
    double expected_seconds;
  };

  // `speeds` outlives it.
  Line(Track track, const DeviceTraits& traits, bool merge, SpeedTable& speeds)
      : queue(track, traits, merge), speeds_(speeds) {}

  // Whether it has no step left to issue.
  bool empty() const {
    return run == nullptr && moved.empty() && queue.empty();
  }
  bool running() const { return running_ > 0; }

  // Sets the job's expected_seconds. DEADLINE_EXCEEDED if it would end too late
  // were it pushed now.
  absl::Status Admit(Job& job, Time now);
  void Push(std::unique_ptr<Job> job);

  // These require a job in the queue.
  // Until when the next run had better wait for more jobs: Time::max() if that
  // is until another has ended, and nothing if it should not wait.
  std::optional<Time> WaitsUntil(Time now) const;
  // DEADLINE_EXCEEDED if the next job would end too late and others wait, or if
  // under overload it has no time left to merge with them.
  absl::Status CheckNext(Time now) const;
  // Takes the jobs of the next run. Finish or Abandon is then due.
  JobQueue::Jobs Start(Time now, Started& started);

  // `complete` unless it was stopped.
  void Finish(const Started& started, bool complete, Time now);
  // For a run whose time tells nothing of the line's speed.
  void Abandon(const Started& started, Time now);

  JobQueue queue;
  // The one that is issuing its steps. The line's user sets it.
  Run* run = nullptr;
  // Runs that have come from the express track. They go before the queue.
  std::deque<Run*> moved;
  // When it was last served, in turns.
  uint64_t turn = 0;

 private:
  // What is left of the runs that have started.
  double SecondsLeft(Time now) const;
  RunForecast ForecastNext(Time now) const;
  // Whether it has lately refused a good part of what came.
  bool overloaded() const { return 2 * refused_ > admitted_; }

  SpeedTable& speeds_;
  MergeWait merge_wait_;
  int running_ = 0;
  // Those runs' expected seconds, and since when the oldest has been so.
  double running_seconds_ = 0;
  Time since_;
  // Counts in which earlier runs' jobs weigh less.
  double admitted_ = 0;
  double refused_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_LINE_H_
