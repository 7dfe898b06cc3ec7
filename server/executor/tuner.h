#ifndef REMUL_SERVER_EXECUTOR_TUNER_H_
#define REMUL_SERVER_EXECUTOR_TUNER_H_

#include <memory>
#include <optional>
#include <vector>

#include "server/core/caller.h"
#include "server/executor/plan_cache.h"
#include "server/store/device_heap.h"
#include "server/store/staging_pool.h"

namespace remul::server {

// Times the algorithms of hot shapes on scratch memory, by turns and one
// product at a time, so that it can give way to a job at once. It never blocks.
class Tuner {
 public:
  Tuner(DeviceHeap& heap, StagingPool& staging, PlanCache& plans)
      : heap_(heap), device_(heap.device()), staging_(staging), plans_(plans) {}

  bool has_work() const { return plans_.waiting() > 0; }
  // Whether it has scratch, and perhaps a product on the device.
  bool active() const { return scratch_ != nullptr; }

  // Whether it has a product on the device.
  bool running() const { return running_.has_value(); }

  // Does a little. Unless the device is `idle`, it only sees to it that it is
  // no longer active(), and keeps the times that it has. Requires has_work().
  void Step(bool idle, Time now);

 private:
  // These fail if the shape cannot be timed.
  absl::Status Launch(Time now);
  absl::Status Fill(DType dtype, int64_t bytes);
  absl::Status Collect(Time now);
  int Quickest();
  void Finish(std::optional<int> algorithm);

  DeviceHeap& heap_;
  Device& device_;
  StagingPool& staging_;
  PlanCache& plans_;

  // Random numbers of the hottest shape's type.
  std::shared_ptr<std::byte> noise_;
  std::shared_ptr<DeviceBuffer> scratch_;
  bool filled_ = false;
  // The end of the product that is on the device, and when it was queued.
  std::optional<Mark> running_;
  Time launched_;
  // For each algorithm, its time in each round.
  std::vector<std::vector<Clock::duration>> times_;
  size_t next_ = 0;
  Clock::duration spent_{};
};

}  // namespace remul::server

#endif  // REMUL_SERVER_EXECUTOR_TUNER_H_
