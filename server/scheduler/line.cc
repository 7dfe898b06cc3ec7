#include "server/scheduler/line.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"

namespace remul::server {
namespace {

// A queue that is full to its deadlines finishes half of its jobs too late, and
// has no time to merge the rest. So a wait counts for more than is expected.
constexpr double kWaitMargin = 1.3;
// What is left of a count after each run.
constexpr double kDecay = 0.7;
// The share of its jobs' timeout that a run may be meant to take.
constexpr double kFullRunShare = 0.75;

// How long a run should be under overload, so that little of it goes to what
// its jobs share. Shorter runs get less done, which makes the queue longer and
// leaves time only for still shorter ones.
double FullRunSeconds(const Job& job, SpeedTable::Speed speed) {
  return std::min(
      16 * speed.factor * job.cost->shared_seconds() * (1 - speed.runs_per_job),
      kFullRunShare * Seconds(job.caller.deadline - job.admitted));
}

absl::Status TooLate(const Job& job, double seconds, Time now) {
  return absl::DeadlineExceededError(
      absl::StrFormat("the call would end in about %.1f ms, behind other work, "
                      "but its deadline is in %.1f ms; it was not run",
                      1e3 * seconds, 1e3 * Seconds(job.caller.deadline - now)));
}

}  // namespace

double Line::SecondsLeft(Time now) const {
  return running() ? std::max(running_seconds_ - Seconds(now - since_), 0.0)
                   : 0;
}

absl::Status Line::Admit(Job& job, Time now) {
  const Cost& cost = *job.cost;
  const SpeedTable::Speed speed = speeds_.Find(cost.signature, now);
  const double allowed = Seconds(job.caller.deadline - now);
  const double added =
      cost.marginal_seconds + speed.runs_per_job * cost.shared_seconds();
  job.expected_seconds = std::max(std::min(speed.factor * added, allowed), 0.0);

  // The factor includes waits for other lines, which may have ended since.
  const double own =
      cost.seconds *
      (empty() && !running() ? std::min(speed.factor, 1.0) : speed.factor);
  const double full = overloaded() && running()
                          ? std::max(own, FullRunSeconds(job, speed))
                          : own;
  // A full run of more than half the timeout leaves no time for another before
  // it, so the job shares it with all that wait.
  const bool joins_all = full > own && 2 * full > allowed;
  const double seconds =
      kWaitMargin * SecondsLeft(now) +
      (joins_all ? std::max(full, queue.expected_seconds() + own)
                 : kWaitMargin * queue.expected_seconds() + full);
  ++(seconds <= allowed ? admitted_ : refused_);
  return seconds <= allowed ? absl::OkStatus() : TooLate(job, seconds, now);
}

void Line::Push(std::unique_ptr<Job> job) {
  merge_wait_.OnArrival(job->admitted);
  queue.Push(std::move(job));
}

std::optional<Time> Line::WaitsUntil(Time now) const {
  if (!merge_wait_.Holds(now, running()) || !queue.NextMayMerge())
    return std::nullopt;
  return running() ? Time::max() : merge_wait_.until();
}

RunForecast Line::ForecastNext(Time now) const {
  return {now + FromSeconds(SecondsLeft(now)),
          speeds_.Find(queue.front().cost->signature, now).factor};
}

absl::Status Line::CheckNext(Time now) const {
  if (queue.size() == 1) return absl::OkStatus();
  const Job& job = queue.front();
  const SpeedTable::Speed speed = speeds_.Find(job.cost->signature, now);
  double seconds = speed.factor * job.cost->seconds;
  if (overloaded())
    seconds = std::max(seconds, std::min(FullRunSeconds(job, speed),
                                         seconds + queue.expected_seconds()));
  seconds += SecondsLeft(now);
  if (seconds <= Seconds(job.caller.deadline - now)) return absl::OkStatus();
  if (absl::Status wanted = job.caller.Check(now); !wanted.ok()) return wanted;
  return TooLate(job, seconds, now);
}

JobQueue::Jobs Line::Start(Time now, Started& started) {
  const RunForecast forecast = ForecastNext(now);
  JobQueue::Jobs jobs = queue.Pop(now, forecast);
  merge_wait_.OnStart(queue.empty());

  const Cost& first = *jobs.front()->cost;
  double estimate = first.shared_seconds();
  double allowed = 0;
  for (const auto& job : jobs) {
    estimate += job->cost->marginal_seconds;
    allowed = std::max(allowed, Seconds(job->caller.deadline - now));
  }
  started = {first.signature,
             static_cast<int>(jobs.size()),
             estimate,
             queue.empty(),
             estimate > 0 ? first.shared_seconds() / estimate : 0,
             std::min(forecast.factor * estimate, allowed)};
  if (running_++ == 0) {
    running_seconds_ = 0;
    since_ = now;
  }
  running_seconds_ += started.expected_seconds;
  return jobs;
}

void Line::Finish(const Started& started, bool complete, Time now) {
  const double seconds = Seconds(now - since_);
  // A run that was stopped would have taken at least so long.
  if (complete || seconds > speeds_.Find(started.signature, now).factor *
                                started.estimate) {
    speeds_.Add(started.signature,
                {started.estimate, seconds, static_cast<double>(started.jobs),
                 started.took_all ? 0.0 : 1.0},
                now);
  }
  const double kept = empty() && running_ == 1 ? 0 : kDecay;
  admitted_ *= kept;
  refused_ *= kept;
  merge_wait_.OnFinish(started.jobs, seconds,
                       complete ? seconds * started.shared_share : 0, now);
  Abandon(started, now);
}

void Line::Abandon(const Started& started, Time now) {
  --running_;
  running_seconds_ -= started.expected_seconds;
  since_ = now;
}

}  // namespace remul::server
