#ifndef REMUL_SERVER_EXECUTOR_RUN_H_
#define REMUL_SERVER_EXECUTOR_RUN_H_

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/executor/ops/steps.h"
#include "server/executor/stages.h"
#include "server/executor/step_history.h"
#include "server/job/job.h"
#include "server/store/device_heap.h"

namespace remul::server {

// One job, or several merged ones, on its way through an Executor.
class Run {
 public:
  // Several jobs have been joined by a Merger. All have their estimates.
  Run(std::vector<std::unique_ptr<Job>> jobs, Track track);
  // It points into itself.
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  // An executor may move it from the express track to the bulk one.
  Track track() const { return track_; }
  std::span<const std::unique_ptr<Job>> jobs() const { return jobs_; }
  // Its first job's, whose tenant all share.
  const Caller& caller() const { return jobs_.front()->caller; }
  // The device time that it has had since this was last called.
  Clock::duration TakeDeviceTime() { return std::exchange(device_time_, {}); }
  // Whether it has steps that are still to be issued.
  bool wants_steps() const {
    return result_.status.ok() && next_op_ < ops_.size();
  }
  // Whether nothing of it is left to issue or on the device.
  bool finished() const { return !wants_steps() && steps_in_flight_ == 0; }

  bool failed() const { return !result_.status.ok(); }

  // Issues no more of it, and fails it with `status` unless it has failed.
  void Stop(const absl::Status& status) { result_.status.Update(status); }
  // Stops it if none of its callers wants it any more.
  void StopIfUnwanted(Time now);

  // Gives up its jobs, to `complete`. Requires finished().
  template <typename Complete>
  void Finish(Time now, Complete complete) {
    const Time started = started_.value_or(now);
    result_.running = now - started;
    const bool ran = !failed();
    for (size_t part = 0; part < jobs_.size(); ++part) {
      result_.queued = started - jobs_[part]->admitted;
      if (ran) Describe(part);
      complete(std::move(jobs_[part]), result_);
    }
  }

 private:
  friend class Executor;

  struct OpInScratch {
    std::unique_ptr<Steps> steps;
    int64_t offset = 0;
  };

  // Sets what differs between the results of its jobs.
  void Describe(size_t part);

  std::vector<std::unique_ptr<Job>> jobs_;
  Track track_;
  std::optional<Op> merged_;
  std::span<const Op> ops_;
  Result result_;
  std::shared_ptr<StepHistory> history_;
  double estimated_seconds_ = 0;

  // Set once it has its scratch.
  std::optional<Time> started_;
  // The executor's count of releases when it first and last found no scratch.
  std::optional<std::pair<uint64_t, uint64_t>> waiting_;
  // Null on the express track.
  std::shared_ptr<DeviceBuffer> scratch_;
  int64_t scratch_bytes_ = 0;
  // By op.
  absl::InlinedVector<OpInScratch, 1> steps_;
  uint32_t family_ = 0;
  Emulator emulator_;

  size_t next_op_ = 0;
  // Its estimate, once it has begun.
  std::optional<double> op_seconds_;
  int steps_in_flight_ = 0;
  // Those are on the express track, which it has left.
  bool changing_track_ = false;
  RunMarks marks_;

  Clock::duration device_time_{};
  // What is left of its estimate, on the express track.
  Clock::duration expected_{};
  // The sum of its finished steps' measured times.
  double measured_seconds_ = 0;
  // Bulk steps were on the device while it was on the express track.
  bool beside_bulk_ = false;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_RUN_H_
