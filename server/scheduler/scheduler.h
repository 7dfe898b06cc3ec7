#ifndef REMUL_SERVER_SCHEDULER_SCHEDULER_H_
#define REMUL_SERVER_SCHEDULER_SCHEDULER_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/scheduler/choose_device.h"
#include "server/scheduler/device_worker.h"
#include "server/scheduler/inline_poller.h"
#include "server/store/store.h"

namespace remul::server {

// Chooses a job's device and admits it there. Thread-safe.
class Scheduler {
 public:
  Scheduler(Store& store, const SchedulerOptions& options);
  ~Scheduler() { Drain(Clock::now()); }

  bool merges() const { return merges_; }
  DeviceStats Stats(int device) const { return workers_[device]->Stats(); }
  // That of the algorithms that `device` lists.
  uint32_t Family(int device) const {
    return workers_[device]->executor().family();
  }
  // Whether any job has yet to complete.
  bool Busy() const;
  // Whether a device has had work for longer than `limit`, and finished none.
  bool Stalled(Clock::duration limit) const;
  // There may be one at a time.
  InlinePoller NewInlinePoller() { return InlinePoller(workers_); }

  // The device that was `requested`; else as ChooseByLoad.
  absl::StatusOr<int> ChooseDevice(std::optional<int> requested,
                                   const DeviceNeeds& needs) const;

  // A place in the device's queue, to be had before any memory is taken for the
  // work. `seconds` is its estimate, if that is known from an equal job.
  absl::StatusOr<Admission> Admit(const Caller& caller, int device,
                                  double seconds = 0);
  // Else this estimates a job once it is built, and adds to its admission.
  absl::Status AdmitWork(Job& job);

  // Queues `job` and returns without waiting for it. Its `done` is called
  // exactly once: on this thread if it is refused, else on the device's or an
  // InlinePoller's. A job that is refused, or dropped from the queue, has
  // written nothing.
  void Submit(std::unique_ptr<Job> job);

  // Refuses new jobs and waits for the others, failing those left at
  // `deadline`.
  void Drain(Time deadline);

 private:
  struct Queue {
    Budget::Account places;
    Budget::Account time;
  };

  const Cost& Estimate(Job& job) const;
  absl::Status CheckLength(double seconds) const;
  absl::StatusOr<Budget::Reservation> ReserveTime(const Caller& caller,
                                                  int device, double seconds);
  // Hands `job` to its device once its replicas from `first` on are filled.
  void AwaitReplicas(std::unique_ptr<Job> job, size_t first);

  Store& store_;
  const bool merges_;
  // By device.
  std::vector<Queue> queues_;
  // The estimated nanoseconds of the jobs that wait for a replica.
  std::vector<std::atomic<int64_t>> awaiting_;
  std::vector<std::unique_ptr<DeviceWorker>> workers_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SCHEDULER_SCHEDULER_H_
