#ifndef REMUL_SERVER_EXECUTOR_RUN_H_
#define REMUL_SERVER_EXECUTOR_RUN_H_

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "server/executor/merger.h"
#include "server/executor/plan_cache.h"
#include "server/executor/stages.h"
#include "server/executor/tile_cursor.h"
#include "server/job/job.h"
#include "server/store/device_heap.h"

namespace remul::server {

// One job, or several merged ones, on its way through an Executor.
class Run {
 public:
  // Several jobs have been joined by a Merger.
  Run(std::vector<std::unique_ptr<Job>> jobs, Track track);
  // It points into itself.
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  Track track() const { return track_; }
  // Its first job's, whose tenant all share.
  const Caller& caller() const { return jobs_.front()->caller; }
  // The device time that it has had since this was last called.
  Clock::duration TakeDeviceTime() { return std::exchange(device_time_, {}); }
  // Whether it has steps that are still to be issued.
  bool wants_steps() const {
    return result_.status.ok() && next_product_ < products_.size();
  }
  // Whether nothing of it is left to issue or on the device.
  bool finished() const { return !wants_steps() && steps_in_flight_ == 0; }

  // Issues no more of it, and fails it with `status` unless it has failed.
  void Stop(const absl::Status& status) { result_.status.Update(status); }
  // Stops it if none of its callers wants it any more.
  void StopIfUnwanted(Time now);

  // Gives up its jobs, to `complete`. Requires finished().
  template <typename Complete>
  void Finish(Time now, Complete complete) {
    const Time started = started_.value_or(now);
    result_.running = now - started;
    for (std::unique_ptr<Job>& job : jobs_) {
      result_.queued = started - job->admitted;
      NameAlgorithms(*job->work);
      complete(std::move(job), result_);
    }
  }

 private:
  friend class Executor;

  void NameAlgorithms(const Work& work);

  std::vector<std::unique_ptr<Job>> jobs_;
  const Track track_;
  std::optional<Product> merged_;
  std::span<const Product> products_;
  Result result_;

  // Set once it has its scratch.
  std::optional<Time> started_;
  // The executor's count of releases when it first and last found no scratch.
  std::optional<std::pair<uint64_t, uint64_t>> waiting_;
  std::shared_ptr<DeviceBuffer> scratch_;
  // For each product, its tiling and the offset of its windows.
  absl::InlinedVector<std::pair<Tiling, int64_t>, 1> tilings_;
  absl::InlinedVector<AlgorithmChoice, 1> choices_;
  uint32_t family_ = 0;

  size_t next_product_ = 0;
  std::optional<TileCursor> cursor_;
  int steps_in_flight_ = 0;
  Clock::duration device_time_{};
  // What is left of its estimate, on the express track.
  Clock::duration expected_{};
  // The marks that end its steps so far, and those before the present block.
  StepMarks issued_;
  StepMarks before_block_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_RUN_H_
