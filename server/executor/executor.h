#ifndef REMUL_SERVER_EXECUTOR_EXECUTOR_H_
#define REMUL_SERVER_EXECUTOR_EXECUTOR_H_

#include <array>
#include <atomic>
#include <deque>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "server/executor/plan_cache.h"
#include "server/executor/run.h"
#include "server/store/device_heap.h"

namespace remul::server {

// Runs jobs on one device, a step at a time. It never blocks, and does not
// choose between runs: its one thread picks the run to step, and polls.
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

  // Requires the job's estimate.
  Track TrackOf(const Job& job) const;

  // Whether `track` can take another step now.
  bool HasRoom(Track track) const;
  // Whether `track` runs out of work once its present step has ended.
  bool IsOnLastStep(Track track) const {
    return steps_[static_cast<int>(track)].size() <= 1;
  }
  bool idle() const { return steps_[0].empty() && steps_[1].empty(); }

  // Issues the run's next step; the first takes all the scratch that it will
  // need. False if it has to wait for that, or has left the express track
  // because it is too long or too large. A failure stops the run.
  //
  // Requires run.wants_steps() and !MustWait(run). The run must live until it
  // is finished(). An express run issues all its steps, or leaves the track,
  // before another issues any.
  bool Step(Run& run, Time now);

  // Whether it waits for scratch, or for steps that are on the device.
  bool MustWait(const Run& run) const;
  // Whether it waits for the first step of a job like it to be measured.
  bool MustWait(const Job& job) const;
  // Frees the scratch of a run that is finished().
  void Release(Run& run);

  // Retires finished steps, and books device time to their runs. An error means
  // that the device is lost: then every step has been dropped and its run
  // stopped.
  absl::Status Poll(Time now);

  // Since when a track has had steps and finished none, or Time::max().
  // Thread-safe.
  Time waiting_since() const {
    return std::min(waiting_since_[0].load(std::memory_order_relaxed),
                    waiting_since_[1].load(std::memory_order_relaxed));
  }

 private:
  struct StepInFlight {
    Run* run;
    StepMarks marks;
    double estimated_seconds;
    // The time between polls that both found it the oldest unfinished one. So
    // nothing counts that held up only the host, such as making a plan.
    double measured_seconds = 0;
    bool seen = false;
  };
  using HistoryKey = std::pair<Tenant, uint64_t>;

  // Null if no job like it has run.
  const StepHistory* FindHistory(const Job& job) const;
  void Open(Run& run);
  // Cuts the run's ops into steps, and sets the bytes of scratch that they
  // need.
  absl::Status LayOutScratch(Run& run, int64_t scratch_limit) const;
  // False if the run has to wait, or has changed its track.
  absl::StatusOr<bool> Prepare(Run& run);
  // How long the run may take on the express track.
  double ExpressLimit(const Run& run) const;
  // Gives a run that has begun there scratch of its own, if there is any.
  bool LeaveExpress(Run& run);
  // Gives the step's estimate.
  absl::StatusOr<double> Issue(Run& run, Stages& stages);
  void FinishIssuing(Run& run, Stages& stages, double estimated_seconds);
  // Books the time since the last poll to the runs that had the device.
  void Book(Clock::duration elapsed);
  absl::Status Retire(Track track, Time now, Clock::duration elapsed);
  void Measure(StepInFlight& oldest, Track track, Clock::duration elapsed);

  std::deque<StepInFlight>& StepsOf(Track track) {
    return steps_[static_cast<int>(track)];
  }

  DeviceHeap& heap_;
  Device& device_;
  const uint32_t family_;
  PlanCache plans_;
  CaptureCache captures_;
  // Oldest first.
  std::array<std::deque<StepInFlight>, kTracks> steps_;
  // What each track's streams had reached at the last poll.
  std::array<StepMarks, kTracks> reached_;
  Time polled_;
  std::array<std::atomic<Time>, kTracks> waiting_since_ = {Time::max(),
                                                           Time::max()};
  absl::flat_hash_map<HistoryKey, std::shared_ptr<StepHistory>> histories_;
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
