#ifndef REMUL_SERVER_SCHEDULER_SCHEDULER_H_
#define REMUL_SERVER_SCHEDULER_SCHEDULER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "server/scheduler/device_worker.h"
#include "server/store/store.h"

namespace remul::server {

// Chooses a job's device and admits it there. Thread-safe.
class Scheduler {
 public:
  Scheduler(Store& store, const SchedulerOptions& options);

  struct TuningStats {
    int64_t tuned;
    int64_t waiting;
  };

  bool merges() const { return merges_; }
  TuningStats Tuning(int device) const;
  // That of the algorithms that `device` lists.
  uint32_t Family(int device) const {
    return workers_[device]->executor().family();
  }
  // Whether any job has yet to complete.
  bool Busy() const;

  // The device that was `requested`; else, of those with room for `new_bytes`
  // of tensors, the one that holds most of `operands`, and then the least
  // loaded.
  absl::StatusOr<int> ChooseDevice(
      std::optional<int> requested,
      std::span<const StoredTensor* const> operands, int64_t new_bytes) const;

  // Queues `job` and returns without waiting for it. Its `done` is called
  // exactly once: on this thread if it is refused, else on the device's. A job
  // that is refused, or dropped from the queue, has written nothing.
  void Submit(std::unique_ptr<Job> job);

  // Refuses new jobs and waits for the others, failing those left at
  // `deadline`.
  void Drain(Time deadline);

 private:
  Store& store_;
  const bool merges_;
  const std::shared_ptr<const TunedPlans> tuned_;
  std::vector<std::unique_ptr<DeviceWorker>> workers_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_SCHEDULER_H_
