#include "server/scheduler/scheduler.h"

#include <cmath>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/executor/cost.h"

namespace remul::server {

Scheduler::Scheduler(Store& store, const SchedulerOptions& options)
    : store_(store), merges_(options.merge) {
  for (const auto& heap : store.heaps) {
    const auto open = [&](const char* key, const char* what, const char* flag,
                          const char* unit, int64_t limit, int64_t retry_ms) {
      return store.budget.Open(
          {.key = key,
           .device = heap->index(),
           .name = absl::StrFormat("%s waiting for device %d (%s)", what,
                                   heap->index(), flag),
           .unit = unit,
           .limit = limit,
           .per_tenant = true,
           .shared = true,
           .retry_ms = retry_ms});
    };
    queues_.push_back({open("queue_requests", "requests", "--queue-depth",
                            "more", store.limits.queue_depth, 5),
                       open("queue_ms", "work", "--queue-ms", "ms",
                            store.limits.queue_time.count(), 20)});
    workers_.push_back(
        std::make_unique<DeviceWorker>(*heap, store.staging, options));
  }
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
        missing += operand->padded().bytes();
    }
    return std::tuple(store_.heaps[device]->TensorRoom() - missing < new_bytes,
                      missing, workers_[device]->load(), device);
  };
  auto best = cost(0);
  for (int device = 1; device < count; ++device)
    best = std::min(best, cost(device));
  return std::get<3>(best);
}

absl::Status Scheduler::CheckLength(double seconds) const {
  const double limit =
      std::chrono::duration<double>(store_.limits.work).count();
  if (seconds <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "ops would take about %.3g s of device time but the limit is %g s "
      "(--max-work-ms); check the shapes, or split the work",
      seconds, limit));
}

absl::StatusOr<Admission> Scheduler::Admit(const Caller& caller, int device,
                                           double seconds) {
  REMUL_RETURN_IF_ERROR(CheckLength(seconds));
  Admission admission;
  REMUL_ASSIGN_OR_RETURN(
      admission.place,
      store_.budget.Reserve(queues_[device].places, caller.tenant, 1,
                            caller.connection));
  // Small jobs pass long ones, and one very long job must not shut out the
  // rest.
  if (IsSmall(seconds, store_.heaps[device]->device().traits()))
    return admission;
  const int64_t milliseconds =
      std::min(static_cast<int64_t>(std::ceil(seconds * 1e3)),
               store_.limits.queue_time.count() / 4);
  REMUL_ASSIGN_OR_RETURN(
      admission.time, store_.budget.Reserve(queues_[device].time, caller.tenant,
                                            milliseconds, caller.connection));
  return admission;
}

void Scheduler::Submit(std::unique_ptr<Job> job) {
  const int device = job->work->device;
  job->estimated_seconds = EstimateSeconds(
      job->work->products, store_.heaps[device]->device().traits());
  // Lowering shows costs that admission could not see.
  if (absl::Status status = CheckLength(job->estimated_seconds); !status.ok())
    return Job::Complete(std::move(job), {std::move(status), device});
  workers_[device]->Submit(std::move(job));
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
