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
  // need. False if it has to wait for that; see MustWait. A failure stops the
  // run.
  //
  // Requires run.wants_steps(). The run must live until it is finished(). An
  // express run issues all its steps before another issues any.
  bool Step(Run& run, Time now);

  // Whether Step has found no scratch for it, and would find none now.
  bool MustWait(const Run& run) const {
    return run.waiting_ && run.waiting_->second == releases_ &&
           run.wants_steps();
  }
  // Frees the scratch of a run that is finished().
  void Release(Run& run);

  // Retires finished steps, and books device time to their runs. An error means
  // that the device is lost: then every step has been dropped and its run
  // stopped.
  absl::Status Poll(Time now);

 private:
  struct StepInFlight {
    Run* run;
    StepMarks marks;
  };

  // Tiles the run's products, and returns the bytes of scratch that they need.
  absl::StatusOr<int64_t> LayOutScratch(Run& run, int64_t scratch_limit) const;
  // False if the run has to wait.
  absl::StatusOr<bool> Prepare(Run& run);
  // Books the time since the last poll to the runs that had the device.
  void Book(Clock::duration elapsed);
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
  // How many runs hold scratch, and how often waiting for that has been worth
  // another try.
  int holders_ = 0;
  uint64_t releases_ = 0;
  // A run that others have passed too often. None gets scratch before it.
  const Run* first_in_line_ = nullptr;
  absl::Status lost_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_EXECUTOR_H_
