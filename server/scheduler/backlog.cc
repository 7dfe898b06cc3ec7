#include "server/scheduler/backlog.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/algorithm/container.h"

namespace remul::server {
namespace {

// The lengths, in steps, at which the bulk track's lines part.
constexpr double kMediumSteps = 8;
constexpr double kLongSteps = 256;
// The steps that a tenant may have to its credit when it comes back. It makes
// up for those that others had on the device between two of its calls.
constexpr double kCreditSteps = 8;

}  // namespace

void Backlog::Push(std::unique_ptr<Job> job, Track track) {
  auto found = shares_.find(job->caller.tenant);
  if (found == shares_.end()) {
    const auto line = [&](Track of) {
      return Line{JobQueue(of, traits_, merge_)};
    };
    found = shares_
                .emplace(job->caller.tenant,
                         Share{{line(Track::kExpress), line(Track::kBulk),
                                line(Track::kBulk), line(Track::kBulk)}})
                .first;
  }
  Share& share = found->second;
  share.weight = job->caller.weight();
  if (!std::exchange(share.active, true)) {
    share.clock =
        std::max(share.clock,
                 present_ - kCreditSteps * traits_.step_seconds / share.weight);
    active_.push_back(&share);
  }
  const double steps = job->estimated_seconds / traits_.step_seconds;
  const int index = track == Track::kExpress ? 0
                    : steps <= kMediumSteps  ? 1
                    : steps <= kLongSteps    ? 2
                                             : 3;
  share.lines[index].queue.Push(std::move(job));
}

Backlog::Line* Backlog::Next(Track track, Blocked blocked) {
  std::erase_if(active_, [](Share* share) {
    share->active = !absl::c_all_of(
        share->lines, [](const Line& line) { return line.empty(); });
    return !share->active;
  });
  double last = std::numeric_limits<double>::infinity();
  const Share* chosen = nullptr;
  Line* next = nullptr;
  for (Share* share : active_) {
    for (Line& line : share->lines) {
      if (line.empty() || (line.run != nullptr && blocked(*line.run))) continue;
      last = std::min(last, share->clock);
      if ((&line == share->lines.data()) != (track == Track::kExpress))
        continue;
      if (next == nullptr || std::pair(share->clock, line.turn) <
                                 std::pair(chosen->clock, next->turn)) {
        chosen = share;
        next = &line;
      }
    }
  }
  if (next == nullptr) return nullptr;
  present_ = std::max(present_, last);
  return chosen->clock <= last + traits_.step_seconds / chosen->weight
             ? next
             : nullptr;
}

void Backlog::Charge(Tenant tenant, Clock::duration device_time) {
  Share& share = shares_.at(tenant);
  share.clock +=
      std::chrono::duration<double>(device_time).count() / share.weight;
}

void Backlog::Forget(const Run& run) {
  for (Line& line : shares_.at(run.caller().tenant).lines) {
    if (line.run == &run) line.run = nullptr;
  }
}

JobQueue::Jobs Backlog::TakeIf(absl::FunctionRef<bool(const Job&)> take) {
  JobQueue::Jobs taken;
  for (Share* share : active_) {
    for (Line& line : share->lines) line.queue.TakeIf(take, taken);
  }
  return taken;
}

}  // namespace remul::server
