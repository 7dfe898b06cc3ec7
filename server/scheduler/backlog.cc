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

Backlog::Share::Share(const DeviceTraits& traits, bool merge)
    : lines{Line(Track::kExpress, traits, merge, speeds),
            Line(Track::kBulk, traits, merge, speeds),
            Line(Track::kBulk, traits, merge, speeds),
            Line(Track::kBulk, traits, merge, speeds)} {}

Backlog::Share& Backlog::ShareOf(Tenant tenant) {
  return shares_.try_emplace(tenant, traits_, merge_).first->second;
}

Line& Backlog::LineOf(Share& share, const Job& job, Track track) const {
  const double steps = job.cost->seconds / traits_.step_seconds;
  return share.lines[track == Track::kExpress ? 0
                     : steps <= kMediumSteps  ? 1
                     : steps <= kLongSteps    ? 2
                                              : 3];
}

void Backlog::Activate(Share& share) {
  if (std::exchange(share.active, true)) return;
  share.clock =
      std::max(share.clock,
               present_ - kCreditSteps * traits_.step_seconds / share.weight);
  active_.push_back(&share);
}

bool Backlog::idle() const {
  return absl::c_all_of(shares_, [](const auto& entry) {
    return absl::c_all_of(entry.second.lines, [](const Line& line) {
      return line.empty() && !line.running();
    });
  });
}

absl::Status Backlog::Admit(Job& job, Track track, Time now) {
  const absl::Status status =
      LineOf(ShareOf(job.caller.tenant), job, track).Admit(job, now);
  return status.ok() || idle() ? absl::OkStatus() : status;
}

void Backlog::Push(std::unique_ptr<Job> job, Track track) {
  Share& share = ShareOf(job->caller.tenant);
  share.weight = job->caller.weight();
  Activate(share);
  Line& line = LineOf(share, *job, track);
  line.Push(std::move(job));
}

void Backlog::Move(Run& run) {
  Forget(run);
  Share& share = ShareOf(run.caller().tenant);
  Activate(share);
  share.lines[1].moved.push_back(&run);
}

Line* Backlog::Next(Track track, Blocked blocked) {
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
      if (line.run == nullptr && !line.moved.empty()) {
        line.run = line.moved.front();
        line.moved.pop_front();
      }
      if (line.empty() || blocked(line)) continue;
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
    std::erase(line.moved, &run);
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
