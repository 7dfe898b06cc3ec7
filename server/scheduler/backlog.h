#ifndef REMUL_SERVER_SCHEDULER_BACKLOG_H_
#define REMUL_SERVER_SCHEDULER_BACKLOG_H_

#include <array>
#include <memory>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "server/executor/run.h"
#include "server/scheduler/line.h"

namespace remul::server {

// All that waits for one device, and whose turn it is. Each tenant has a clock
// that runs at its device time over its weight, and the one that is furthest
// behind goes first. It has no threads or clock of its own.
class Backlog {
 public:
  using Blocked = absl::FunctionRef<bool(const Line&)>;

  Backlog(const DeviceTraits& traits, bool merge)
      : traits_(traits), merge_(merge) {}

  // These require the job's estimate.
  // DEADLINE_EXCEEDED if it cannot end in time behind the work that is here.
  // With no such work, every job gets its chance.
  absl::Status Admit(Job& job, Track track, Time now);
  void Push(std::unique_ptr<Job> job, Track track);
  // For a run that has left the express track.
  void Move(Run& run);

  // The line that is to issue the next step on `track`. Null if none has work,
  // or if those that have are well ahead of a tenant that waits for the other
  // track. A line that is `blocked` has no work.
  Line* Next(Track track, Blocked blocked);
  // Sends a line to the back of its tenant's lines.
  void Served(Line& line) { line.turn = ++turns_; }
  void Charge(Tenant tenant, Clock::duration device_time);

  // No line refers to `run` afterwards.
  void Forget(const Run& run);
  JobQueue::Jobs TakeIf(absl::FunctionRef<bool(const Job&)> take);

 private:
  struct Share {
    Share(const DeviceTraits& traits, bool merge);

    SpeedTable speeds;
    // The express track's, and then three of the bulk track's.
    std::array<Line, 4> lines;
    double weight = 1;
    // In seconds.
    double clock = 0;
    bool active = false;
  };

  Share& ShareOf(Tenant tenant);
  Line& LineOf(Share& share, const Job& job, Track track) const;
  void Activate(Share& share);
  bool idle() const;

  const DeviceTraits& traits_;
  const bool merge_;
  absl::node_hash_map<Tenant, Share> shares_;
  // Those that may have work.
  std::vector<Share*> active_;
  // The clock of whoever is furthest behind. It never goes back.
  double present_ = 0;
  uint64_t turns_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_BACKLOG_H_
