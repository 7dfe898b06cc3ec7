#include "server/scheduler/scheduler.h"

#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "server/executor/cost.h"

namespace remul::server {

Scheduler::Scheduler(Store& store, const SchedulerOptions& options)
    : store_(store), merges_(options.merge), tuned_(options.tuned) {
  for (const auto& heap : store.heaps)
    workers_.push_back(std::make_unique<DeviceWorker>(
        *heap, store.limits.queue_depth, options));
}

absl::StatusOr<int> Scheduler::ChooseDevice(
    std::optional<int> requested, std::span<const StoredTensor* const> operands,
    int64_t new_bytes) const {
  const int count = static_cast<int>(workers_.size());
  if (requested) {
    if (*requested >= 0 && *requested < count) return *requested;
    return absl::InvalidArgumentError(
        absl::StrFormat("device is %d but the server's devices are 0 to %d",
                        *requested, count - 1));
  }
  if (count == 1) return 0;
  const auto cost = [&](int device) {
    int64_t missing = 0;
    for (const StoredTensor* operand : operands) {
      if (operand->BufferOn(device) == nullptr)
        missing += operand->geometry().bytes();
    }
    return std::tuple(store_.heaps[device]->TensorRoom() - missing < new_bytes,
                      missing, workers_[device]->load(), device);
  };
  auto best = cost(0);
  for (int device = 1; device < count; ++device)
    best = std::min(best, cost(device));
  return std::get<3>(best);
}

void Scheduler::Submit(std::unique_ptr<Job> job) {
  job->estimated_seconds =
      EstimateSeconds(*job, store_.heaps[job->work->device]->device().traits());
  const double limit =
      std::chrono::duration<double>(store_.limits.work).count();
  if (job->estimated_seconds > limit) {
    const Result refusal{absl::ResourceExhaustedError(absl::StrFormat(
        "ops would take about %.3g s of device time but the limit is %g s "
        "(--max-work-ms); check the shapes, or split the work",
        job->estimated_seconds, limit))};
    return Job::Complete(std::move(job), refusal);
  }
  DeviceWorker& worker = *workers_[job->work->device];
  worker.Submit(std::move(job));
}

Scheduler::TuningStats Scheduler::Tuning(int device) const {
  return {tuned_->Count(store_.heaps[device]->device().traits()),
          workers_[device]->executor().plans().waiting()};
}

bool Scheduler::Busy() const {
  return absl::c_any_of(workers_,
                        [](const auto& worker) { return worker->load() > 0; });
}

void Scheduler::Drain(Time deadline) {
  for (const auto& worker : workers_) worker->Close(deadline);
  for (const auto& worker : workers_) worker->Join();
}

}  // namespace remul::server
