#ifndef REMUL_SERVER_SCHEDULER_DEVICE_WORKER_H_
#define REMUL_SERVER_SCHEDULER_DEVICE_WORKER_H_

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "common/cores.h"
#include "server/executor/executor.h"
#include "server/executor/tuner.h"
#include "server/scheduler/backlog.h"
#include "server/scheduler/device_stats.h"
#include "server/store/connection_table.h"

namespace remul::server {

// Waking a thread takes longer than a small product, so one that may spin stays
// awake this long after its last work.
inline constexpr std::chrono::milliseconds kSpinTime(5);

// A host device needs every core for itself.
inline bool MaySpin(const DeviceTraits& traits) {
  return HasCoresToSpare() && !traits.is_host;
}

struct SchedulerOptions {
  bool merge = true;
  // What tuning starts from, and adds to.
  std::shared_ptr<TunedPlans> tuned = std::make_shared<TunedPlans>();
  // Called once, on a device's thread, if that device is lost.
  std::function<void(const absl::Status&)> on_device_lost;
};

// The thread that owns one device's queues and executor. Thread-safe.
class DeviceWorker {
 public:
  DeviceWorker(DeviceHeap& heap, StagingPool& staging,
               ConnectionTable& connections, SchedulerOptions options);
  ~DeviceWorker();

  // Completes `job` exactly once: on this thread if it is refused.
  void Submit(std::unique_ptr<Job> job) ABSL_LOCKS_EXCLUDED(mutex_);

  // Refuses new jobs, and from `deadline` on fails those that are left.
  void Close(Time deadline) ABSL_LOCKS_EXCLUDED(mutex_);
  // After Close, waits until every job has completed. Not thread-safe.
  void Join();

  // Does a round of the worker's work on this thread. The worker then sleeps
  // until StopInline or Close, or until these calls stop coming. For one
  // thread.
  void PollInline() ABSL_LOCKS_EXCLUDED(mutex_, round_mutex_);
  void StopInline() ABSL_LOCKS_EXCLUDED(mutex_);

  // The estimated nanoseconds of the jobs that have not completed.
  int64_t load() const { return load_.load(std::memory_order_relaxed); }

  // Since when the device has had work and finished none, or Time::max().
  Time waiting_since() const {
    return std::min(executor_.waiting_since(), tuning_since_.load());
  }

  const Executor& executor() const { return executor_; }
  DeviceStats Stats() const ABSL_LOCKS_EXCLUDED(stats_mutex_);

 private:
  struct ActiveRun {
    ActiveRun(Line& from, Track track, Time now)
        : line(&from), run(from.Start(now, started), track) {}

    // Null once the run has left it.
    Line* line;
    Line::Started started;
    Run run;
    Clock::duration unreported{};
  };

  absl::Status Post(std::unique_ptr<Job>& job) ABSL_LOCKS_EXCLUDED(mutex_);
  void Wake() ABSL_LOCKS_EXCLUDED(mutex_);

  // These run on the worker's thread.
  void Work() ABSL_LOCKS_EXCLUDED(mutex_, round_mutex_);
  // Waits for as long as it is polled inline.
  void SleepWhileInline() ABSL_LOCKS_EXCLUDED(mutex_);
  // Waits until there may be something to do, and at most until `due`.
  void WaitForWork(Clock::duration quiet, Time due) ABSL_LOCKS_EXCLUDED(mutex_);

  // Does what is due. Returns for how long nothing has been, unless more may
  // be due at once.
  std::optional<Clock::duration> Round()
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(round_mutex_);
  void TakeInbox() ABSL_EXCLUSIVE_LOCKS_REQUIRED(round_mutex_);
  void Poll(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(round_mutex_);
  // Adds its device time to its connections' and its tenant's figures.
  void ReportTime(ActiveRun& active) ABSL_LOCKS_EXCLUDED(stats_mutex_);
  void DropUnwanted(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(round_mutex_);
  // Whether the line has no step to issue yet.
  bool IsBlocked(const Line& line, Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(round_mutex_);
  // Begins the line's next run, or moves or fails its next job. False if it is
  // too early for that.
  bool Start(Line& line, Track track, Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(round_mutex_);
  // These tell whether they did anything, or for how many jobs.
  bool Feed(Track track, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(round_mutex_);
  int CompleteFinished(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(round_mutex_);
  bool Tune(Clock::duration quiet, Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(round_mutex_);
  void Complete(std::unique_ptr<Job> job, const Result& result);

  Device& device_;
  ConnectionTable& connections_;
  const int index_;
  const SchedulerOptions options_;
  const bool spins_;

  absl::Mutex mutex_;
  absl::CondVar woken_;
  JobQueue::Jobs inbox_ ABSL_GUARDED_BY(mutex_);
  // Why new jobs are refused.
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  std::optional<Time> close_by_ ABSL_GUARDED_BY(mutex_);
  // Set under the mutex, so that a spinning thread need not take it.
  std::atomic<bool> signalled_ = false;
  std::atomic<bool> inline_ = false;
  // Set by each PollInline, and cleared by the worker that watches for them.
  std::atomic<bool> heartbeat_ = false;
  std::atomic<Time> tuning_since_ = Time::max();
  std::atomic<int> jobs_ = 0;
  std::atomic<int64_t> load_ = 0;

  mutable absl::Mutex stats_mutex_;
  DeviceStats stats_ ABSL_GUARDED_BY(stats_mutex_);

  // Guards all that follows, but for what is thread-safe by itself.
  absl::Mutex round_mutex_;
  Executor executor_;
  Tuner tuner_;
  Backlog backlog_;
  std::list<ActiveRun> runs_;
  // The line that last had the express track.
  Line* express_ = nullptr;
  JobQueue::Jobs arrived_;
  std::optional<Time> closing_;
  // Once set, what every job fails with.
  absl::Status failure_;
  Time swept_;
  // When a line stops waiting for more jobs.
  Time due_ = Time::max();
  Time active_ = Clock::now();
  std::jthread thread_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_DEVICE_WORKER_H_
