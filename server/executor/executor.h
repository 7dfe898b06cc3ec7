#ifndef REMUL_SERVER_EXECUTOR_EXECUTOR_H_
#define REMUL_SERVER_EXECUTOR_EXECUTOR_H_

#include <array>
#include <deque>

#include "absl/status/status.h"
#include "server/executor/plan_cache.h"
#include "server/executor/run.h"
#include "server/store/device_heap.h"

namespace remul::server {

// Runs jobs on one device, a step at a time. It never blocks and has no policy:
// its one thread picks the run to step, and polls.
class Executor {
 public:
  explicit Executor(DeviceHeap& heap, std::shared_ptr<TunedPlans> tuned =
                                          std::make_shared<TunedPlans>())
      : heap_(heap),
        device_(heap.device()),
        family_(FamilyNumberOf(device_.traits())),
        plans_(device_, std::move(tuned)) {}

  PlanCache& plans() { return plans_; }
  const PlanCache& plans() const { return plans_; }
  // That of the algorithms that it names. Thread-safe.
  uint32_t family() const { return family_; }

  // Requires the job's estimate. Thread-safe.
  Track TrackOf(const Job& job) const;

  // Whether `track` can take another step now.
  bool HasRoom(Track track) const;
  // Whether `track` runs out of work once its present step has ended.
  bool IsOnLastStep(Track track) const {
    return steps_[static_cast<int>(track)].size() <= 1;
  }
  bool idle() const { return steps_[0].empty() && steps_[1].empty(); }

  // Issues the run's next step; the first takes all the scratch that it will
  // need. False if it has to wait for that. A failure stops the run.
  //
  // Requires run.wants_steps(). The run must live until it is finished(). An
  // express run issues all its steps before another issues any.
  bool Step(Run& run, Time now);

  // Retires finished steps. An error means that the device is lost: then every
  // step has been dropped and its run stopped.
  absl::Status Poll(Time now);

 private:
  struct StepInFlight {
    Run* run;
    StepMarks marks;
  };

  // Tiles the run's products, and returns the bytes of scratch that they need.
  absl::StatusOr<int64_t> Plan(Run& run, int64_t scratch_limit) const;
  // False if the run has to wait.
  absl::StatusOr<bool> Prepare(Run& run);
  absl::Status Issue(Run& run, Stages& stages);
  absl::Status Retire(Track track, Clock::duration elapsed);

  std::deque<StepInFlight>& StepsOf(Track track) {
    return steps_[static_cast<int>(track)];
  }

  DeviceHeap& heap_;
  Device& device_;
  const uint32_t family_;
  PlanCache plans_;
  // Oldest first.
  std::array<std::deque<StepInFlight>, kTracks> steps_;
  // What each track's streams had reached at the last poll.
  std::array<StepMarks, kTracks> reached_;
  Time polled_;
  absl::Status lost_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_EXECUTOR_H_
