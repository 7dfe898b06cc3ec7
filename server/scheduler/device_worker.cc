#include "server/scheduler/device_worker.h"

#include <chrono>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"

namespace remul::server {
namespace {

// How often waiting jobs are checked for passed deadlines.
constexpr std::chrono::milliseconds kSweepTime(10);
constexpr std::chrono::microseconds kPollTime(20);
// A worker that is polled inline takes over again after this long without a
// round.
constexpr std::chrono::milliseconds kWatchTime(1);
// How long a device must have been idle for tuning to start.
constexpr std::chrono::milliseconds kTuningPause(50);

// A run's device time is reported when it ends, and meanwhile in such parts.
// Each report visits all of its jobs.
constexpr std::chrono::milliseconds kReportTime(10);

// After this many replies in a row the device gets new work, which it can do
// while the rest are sent.
constexpr int kRepliesInARow = 32;

int64_t LoadOf(const Job& job) {
  return static_cast<int64_t>(job.cost->seconds * 1e9);
}

}  // namespace

DeviceWorker::DeviceWorker(DeviceHeap& heap, StagingPool& staging,
                           ConnectionTable& connections,
                           SchedulerOptions options)
    : device_(heap.device()),
      connections_(connections),
      index_(heap.index()),
      options_(std::move(options)),
      spins_(MaySpin(device_.traits())),
      executor_(heap, options_.tuned),
      tuner_(heap, staging, executor_.plans()),
      backlog_(device_.traits(), options_.merge) {
  device_.SetWaker([this] { Wake(); });
  thread_ = std::jthread([this] { Work(); });
}

DeviceWorker::~DeviceWorker() {
  Close(Clock::now());
  Join();
  device_.SetWaker(nullptr);
}

void DeviceWorker::Submit(std::unique_ptr<Job> job) {
  if (absl::Status status = Post(job); !status.ok())
    Job::Complete(std::move(job), {std::move(status), index_});
}

absl::Status DeviceWorker::Post(std::unique_ptr<Job>& job) {
  job->admitted = Clock::now();
  absl::MutexLock lock(&mutex_);
  if (!refusal_.ok()) return refusal_;
  ++jobs_;
  load_ += LoadOf(*job);
  inbox_.push_back(std::move(job));
  signalled_ = true;
  if (!inline_) woken_.Signal();
  return absl::OkStatus();
}

void DeviceWorker::Close(Time deadline) {
  {
    absl::MutexLock lock(&mutex_);
    refusal_.Update(absl::UnavailableError("the server is shutting down"));
    close_by_ = deadline;
    inline_ = false;
  }
  Wake();
}

void DeviceWorker::Join() {
  if (thread_.joinable()) thread_.join();
}

DeviceStats DeviceWorker::Stats() const {
  absl::ReleasableMutexLock lock(&stats_mutex_);
  DeviceStats stats = stats_;
  lock.Release();
  stats.jobs = jobs_;
  stats.plans_tuned = options_.tuned->Count(device_.traits());
  stats.plans_waiting = executor_.plans().waiting();
  stats.plan_hits = executor_.plans().hits();
  stats.plan_misses = executor_.plans().misses();
  return stats;
}

void DeviceWorker::Wake() {
  absl::MutexLock lock(&mutex_);
  signalled_ = true;
  woken_.Signal();
}

void DeviceWorker::PollInline() {
  heartbeat_.store(true, std::memory_order_relaxed);
  if (!inline_) {
    absl::MutexLock lock(&mutex_);
    if (close_by_) return;
    inline_ = true;
    woken_.Signal();
  }
  if (!round_mutex_.TryLock()) return;
  Round();
  round_mutex_.Unlock();
}

void DeviceWorker::StopInline() {
  if (!inline_) return;
  absl::MutexLock lock(&mutex_);
  inline_ = false;
  woken_.Signal();
}

void DeviceWorker::Work() {
  while (true) {
    if (inline_) SleepWhileInline();
    absl::ReleasableMutexLock lock(&round_mutex_);
    const std::optional<Clock::duration> quiet = Round();
    if (closing_ && jobs_ == 0 && !tuner_.active()) return;
    const Time due = due_;
    lock.Release();
    if (quiet) WaitForWork(*quiet, due);
  }
}

void DeviceWorker::SleepWhileInline() {
  absl::MutexLock lock(&mutex_);
  while (inline_ && heartbeat_.exchange(false))
    woken_.WaitWithTimeout(&mutex_, absl::FromChrono(kWatchTime));
  inline_ = false;
}

std::optional<Clock::duration> DeviceWorker::Round() {
  // The signal of a finished step must be cleared before the poll that sees it.
  if (signalled_) TakeInbox();
  Time now = Clock::now();
  Poll(now);
  if (now - swept_ >= kSweepTime || !failure_.ok()) DropUnwanted(now);
  const int replies = CompleteFinished(now);
  // Replies take a while, and what comes meanwhile can still be merged.
  if (replies > 0 && replies < kRepliesInARow) return std::nullopt;
  bool busy = replies > 0;
  if (busy) {
    TakeInbox();
    now = Clock::now();
  }
  due_ = Time::max();
  for (const Track track : {Track::kExpress, Track::kBulk})
    busy |= Feed(track, now);
  if (busy || !executor_.idle()) active_ = now;
  busy |= Tune(now - active_, now);
  return busy ? std::nullopt : std::optional(now - active_);
}

void DeviceWorker::TakeInbox() {
  {
    absl::MutexLock lock(&mutex_);
    signalled_ = false;
    arrived_.swap(inbox_);
    closing_ = close_by_;
  }
  if (arrived_.empty()) return;
  const Time now = Clock::now();
  for (auto& job : arrived_) {
    const Track track = executor_.TrackOf(*job);
    if (absl::Status status = backlog_.Admit(*job, track, now); status.ok()) {
      backlog_.Push(std::move(job), track);
    } else {
      Complete(std::move(job), {std::move(status), index_});
    }
  }
  arrived_.clear();
}

void DeviceWorker::Poll(Time now) {
  const absl::Status status = executor_.Poll(now);
  for (ActiveRun& active : runs_) {
    const Clock::duration time = active.run.TakeDeviceTime();
    if (time == Clock::duration::zero()) continue;
    backlog_.Charge(active.run.caller().tenant, time);
    active.unreported += time;
    if (active.unreported >= kReportTime) ReportTime(active);
  }
  if (!failure_.ok()) return;
  if (!status.ok()) {
    failure_ = absl::UnavailableError(
        absl::StrFormat("device %d is lost: %s", index_, status.message()));
    {
      absl::MutexLock lock(&mutex_);
      refusal_ = failure_;
    }
    if (options_.on_device_lost) options_.on_device_lost(failure_);
  } else if (closing_ && now >= *closing_) {
    failure_ = absl::UnavailableError(
        "the server shut down before the call had finished");
  }
}

void DeviceWorker::ReportTime(ActiveRun& active) {
  const Clock::duration time = std::exchange(active.unreported, {});
  connections_.Charge(active.run.jobs(), time);
  absl::MutexLock lock(&stats_mutex_);
  stats_.by_tenant[active.run.caller().tenant].device_time += time;
}

void DeviceWorker::DropUnwanted(Time now) {
  swept_ = now;
  for (ActiveRun& active : runs_) {
    Run& run = active.run;
    if (!run.wants_steps()) continue;
    run.Stop(failure_);
    run.StopIfUnwanted(now);
    if (!run.wants_steps()) backlog_.Forget(run);
  }
  const auto verdict = [&](const Job& job) {
    return failure_.ok() ? job.caller.Check(now) : failure_;
  };
  for (auto& job :
       backlog_.TakeIf([&](const Job& job) { return !verdict(job).ok(); })) {
    const Result result{verdict(*job), index_};
    Complete(std::move(job), result);
  }
}

bool DeviceWorker::IsBlocked(const Line& line, Time now) {
  if (line.run != nullptr) return executor_.MustWait(*line.run);
  const std::optional<Time> until = line.WaitsUntil(now);
  if (until) due_ = std::min(due_, *until);
  return until || executor_.MustWait(line.queue.front());
}

bool DeviceWorker::Start(Line& line, Track track, Time now) {
  // Until the device needs it, a long job is better left where others can join
  // it.
  if (track == Track::kBulk && !executor_.IsOnLastStep(track) &&
      line.queue.NextMayMerge())
    return false;
  if (track == Track::kExpress &&
      executor_.TrackOf(line.queue.front()) != track) {
    // Work like it has overrun since it came.
    backlog_.Push(line.queue.PopAlone(), Track::kBulk);
  } else if (absl::Status status = line.CheckNext(now); !status.ok()) {
    Complete(line.queue.PopAlone(), {std::move(status), index_});
  } else {
    line.run = &runs_.emplace_back(line, track, now).run;
  }
  return true;
}

bool DeviceWorker::Feed(Track track, Time now) {
  if (!executor_.HasRoom(track) || (track == Track::kBulk && tuner_.active()))
    return false;
  Line* line = express_;
  // An express run must issue all its steps before another issues any.
  if (track == Track::kExpress && line != nullptr && line->run != nullptr) {
    if (IsBlocked(*line, now)) return false;
  } else {
    line = backlog_.Next(track,
                         [&](const Line& each) ABSL_NO_THREAD_SAFETY_ANALYSIS {
                           return IsBlocked(each, now);
                         });
  }
  if (line == nullptr) return false;
  if (track == Track::kExpress) express_ = line;
  if (line->run == nullptr && !Start(*line, track, now)) return false;
  if (line->run == nullptr) return true;

  Run& run = *line->run;
  run.StopIfUnwanted(now);
  if (run.wants_steps() && executor_.Step(run, now)) backlog_.Served(*line);
  if (!run.wants_steps()) {
    line->run = nullptr;
  } else if (run.track() != track) {
    ActiveRun& active = *absl::c_find_if(
        runs_, [&](const ActiveRun& each) { return &each.run == &run; });
    std::exchange(active.line, nullptr)->Abandon(active.started, now);
    backlog_.Move(run);
  }
  return true;
}

int DeviceWorker::CompleteFinished(Time now) {
  int replies = 0;
  runs_.remove_if([&](ActiveRun& active) {
    Run& run = active.run;
    if (replies >= kRepliesInARow || !run.finished()) return false;
    backlog_.Forget(run);
    if (active.line != nullptr)
      active.line->Finish(active.started, !run.failed(), now);
    executor_.Release(run);
    ReportTime(active);
    run.Finish(now, [&](std::unique_ptr<Job> job, const Result& result) {
      Complete(std::move(job), result);
      ++replies;
    });
    return true;
  });
  return replies;
}

bool DeviceWorker::Tune(Clock::duration quiet, Time now) {
  const bool idle = jobs_ == 0 && quiet >= kTuningPause && !closing_;
  if (!tuner_.has_work() || !(idle || tuner_.active())) return false;
  if (!tuner_.running()) tuning_since_ = now;
  tuner_.Step(idle, now);
  if (!tuner_.running()) tuning_since_ = Time::max();
  return true;
}

void DeviceWorker::Complete(std::unique_ptr<Job> job, const Result& result) {
  if (result.status.ok()) {
    absl::MutexLock lock(&stats_mutex_);
    stats_.Add(*job, result);
  }
  load_ -= LoadOf(*job);
  --jobs_;
  Job::Complete(std::move(job), result);
}

void DeviceWorker::WaitForWork(Clock::duration quiet, Time due) {
  if (spins_ && quiet < kSpinTime) return;
  absl::MutexLock lock(&mutex_);
  if (signalled_ || inline_) return;
  // Another thread may have taken the signal to close.
  if (jobs_ == 0 && !tuner_.has_work() && !close_by_) {
    woken_.Wait(&mutex_);
  } else {
    const Clock::duration longest =
        device_.traits().is_host || jobs_ == 0 ? kSweepTime : kPollTime;
    woken_.WaitWithTimeout(
        &mutex_, absl::FromChrono(std::min(longest, due - Clock::now())));
  }
}

}  // namespace remul::server
