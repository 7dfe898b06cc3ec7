#include "server/scheduler/device_worker.h"

#include <chrono>
#include <utility>

#include "absl/strings/str_format.h"

namespace remul::server {
namespace {

// How often waiting jobs are checked for passed deadlines.
constexpr std::chrono::milliseconds kSweepTime(10);
constexpr std::chrono::microseconds kPollTime(20);
// How long a device must have been idle for tuning to start.
constexpr std::chrono::milliseconds kTuningPause(50);

int64_t LoadOf(const Job& job) {
  return static_cast<int64_t>(job.estimated_seconds * 1e9);
}

}  // namespace

DeviceWorker::DeviceWorker(DeviceHeap& heap, int queue_depth,
                           SchedulerOptions options)
    : device_(heap.device()),
      index_(heap.index()),
      queue_depth_(queue_depth),
      options_(std::move(options)),
      spins_(MaySpin(device_.traits())),
      executor_(heap, options_.tuned),
      tuner_(heap, executor_.plans()),
      queues_{JobQueue(Track::kExpress, device_.traits(), options_.merge),
              JobQueue(Track::kBulk, device_.traits(), options_.merge)} {
  device_.SetWaker([this] { Wake(); });
  thread_ = std::jthread([this] { Work(); });
}

DeviceWorker::~DeviceWorker() {
  Close(Clock::now());
  Join();
  device_.SetWaker(nullptr);
}

void DeviceWorker::Submit(std::unique_ptr<Job> job) {
  if (absl::Status status = Admit(job); !status.ok())
    Job::Complete(std::move(job), {std::move(status), index_});
}

absl::Status DeviceWorker::Admit(std::unique_ptr<Job>& job) {
  job->admitted = Clock::now();
  absl::MutexLock lock(&mutex_);
  if (!refusal_.ok()) return refusal_;
  if (jobs_ >= queue_depth_) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("device %d has %d requests waiting, which is the limit "
                        "(--queue-depth); try again later",
                        index_, queue_depth_));
  }
  ++jobs_;
  load_ += LoadOf(*job);
  inbox_.push_back(std::move(job));
  news_ = true;
  woken_.Signal();
  return absl::OkStatus();
}

void DeviceWorker::Close(Time deadline) {
  {
    absl::MutexLock lock(&mutex_);
    refusal_.Update(absl::UnavailableError("the server is shutting down"));
    close_by_ = deadline;
  }
  Wake();
}

void DeviceWorker::Join() {
  if (thread_.joinable()) thread_.join();
}

void DeviceWorker::Wake() {
  absl::MutexLock lock(&mutex_);
  news_ = true;
  woken_.Signal();
}

void DeviceWorker::Work() {
  Time active = Clock::now();
  while (!closing_ || jobs_ > 0 || tuner_.active()) {
    // News of a finished step must be cleared before the poll that sees it.
    if (news_) TakeInbox();
    const Time now = Clock::now();
    Poll(now);
    if (now - swept_ >= kSweepTime) DropUnwanted(now);
    // Replies take a while, and what comes meanwhile can still be merged.
    if (CompleteFinished(now)) continue;
    bool busy = false;
    for (const Track track : {Track::kExpress, Track::kBulk})
      busy |= Feed(track, now);
    if (busy || !executor_.idle()) active = now;
    busy |= Tune(now - active, now);
    if (!busy && (!closing_ || jobs_ > 0)) Rest(now - active);
  }
}

void DeviceWorker::TakeInbox() {
  {
    absl::MutexLock lock(&mutex_);
    news_ = false;
    arrived_.swap(inbox_);
    closing_ = close_by_;
  }
  for (auto& job : arrived_) {
    const Track track = executor_.TrackOf(*job);
    queues_[static_cast<int>(track)].Push(std::move(job));
  }
  arrived_.clear();
}

void DeviceWorker::Poll(Time now) {
  const absl::Status status = executor_.Poll(now);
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

void DeviceWorker::DropUnwanted(Time now) {
  swept_ = now;
  for (JobQueue& queue : queues_) {
    for (auto& job : queue.TakeUnwanted(now)) {
      const Result result{job->caller.Check(now), index_};
      Complete(std::move(job), result);
    }
  }
}

bool DeviceWorker::Feed(Track track, Time now) {
  Run*& run = issuing_[static_cast<int>(track)];
  JobQueue& queue = queues_[static_cast<int>(track)];
  if (!executor_.HasRoom(track) || (track == Track::kBulk && tuner_.active()))
    return false;
  if (run == nullptr) {
    if (queue.empty()) return false;
    // Until the device needs it, a long job is better left where others can
    // join it.
    if (track == Track::kBulk && !executor_.IsOnLastStep(track) &&
        queue.NextMayMerge())
      return false;
    run = &runs_.emplace_back(queue.Pop(now), track);
  }
  run->Stop(failure_);
  run->StopIfUnwanted(now);
  if (run->wants_steps() && !executor_.Step(*run, now)) return false;
  if (!run->wants_steps()) run = nullptr;
  return true;
}

bool DeviceWorker::CompleteFinished(Time now) {
  return runs_.remove_if([&](Run& run) {
    if (!run.finished()) return false;
    if (Run*& issuing = issuing_[static_cast<int>(run.track())];
        issuing == &run)
      issuing = nullptr;
    run.Finish(now, [this](std::unique_ptr<Job> job, const Result& result) {
      Complete(std::move(job), result);
    });
    return true;
  }) > 0;
}

bool DeviceWorker::Tune(Clock::duration quiet, Time now) {
  const bool idle = jobs_ == 0 && quiet >= kTuningPause && !closing_;
  if (!tuner_.has_work() || !(idle || tuner_.active())) return false;
  tuner_.Step(idle, now);
  return true;
}

void DeviceWorker::Complete(std::unique_ptr<Job> job, const Result& result) {
  load_ -= LoadOf(*job);
  --jobs_;
  Job::Complete(std::move(job), result);
}

void DeviceWorker::Rest(Clock::duration quiet) {
  if (spins_ && quiet < kSpinTime) return;
  absl::MutexLock lock(&mutex_);
  if (news_) return;
  if (jobs_ == 0 && !tuner_.has_work()) {
    woken_.Wait(&mutex_);
  } else {
    woken_.WaitWithTimeout(
        &mutex_,
        absl::FromChrono(device_.traits().is_host || jobs_ == 0 ? kSweepTime
                                                                : kPollTime));
  }
}

}  // namespace remul::server
