#include "server/scheduler/scheduler.h"

#include <cmath>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/executor/ops/dispatch.h"
#include "server/job/job_builder.h"

namespace remul::server {

Scheduler::Scheduler(Store& store, const SchedulerOptions& options)
    : store_(store), merges_(options.merge), awaiting_(store.heaps.size()) {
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
    workers_.push_back(std::make_unique<DeviceWorker>(
        *heap, store.staging, store.connections, options));
  }
}

absl::StatusOr<int> Scheduler::ChooseDevice(std::optional<int> requested,
                                            const DeviceNeeds& needs) const {
  const int count = static_cast<int>(workers_.size());
  if (requested) {
    if (*requested >= 0 && *requested < count) return *requested;
    return absl::InvalidArgumentError(
        absl::StrFormat("device is %d but the server's devices are 0 to %d",
                        *requested, count - 1));
  }
  if (count == 1) return 0;
  absl::InlinedVector<double, 8> loads;
  for (int i = 0; i < count; ++i)
    loads.push_back(static_cast<double>(workers_[i]->load() + awaiting_[i]) /
                    1e9);
  return ChooseByLoad(store_.heaps, loads, needs, Clock::now());
}

const Cost& Scheduler::Estimate(Job& job) const {
  if (!job.cost)
    job.cost = EstimateCost(job.work->ops,
                            store_.heaps[job.work->device]->device().traits());
  return *job.cost;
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

absl::StatusOr<Budget::Reservation> Scheduler::ReserveTime(const Caller& caller,
                                                           int device,
                                                           double seconds) {
  REMUL_RETURN_IF_ERROR(CheckLength(seconds));
  // Small jobs pass long ones, and one very long job must not shut out the
  // rest.
  if (IsSmall(seconds, store_.heaps[device]->device().traits()))
    return Budget::Reservation();
  const int64_t milliseconds =
      std::min(static_cast<int64_t>(std::ceil(seconds * 1e3)),
               store_.limits.queue_time.count() / 4);
  return store_.budget.Reserve(queues_[device].time, caller.tenant,
                               milliseconds, caller.connection);
}

absl::StatusOr<Admission> Scheduler::Admit(const Caller& caller, int device,
                                           double seconds) {
  Admission admission;
  REMUL_ASSIGN_OR_RETURN(
      admission.place,
      store_.budget.Reserve(queues_[device].places, caller.tenant, 1,
                            caller.connection));
  REMUL_ASSIGN_OR_RETURN(admission.time, ReserveTime(caller, device, seconds));
  return admission;
}

absl::Status Scheduler::AdmitWork(Job& job) {
  REMUL_ASSIGN_OR_RETURN(
      job.admission.time,
      ReserveTime(job.caller, job.work->device, Estimate(job).seconds));
  return absl::OkStatus();
}

void Scheduler::Submit(std::unique_ptr<Job> job) {
  const int device = job->work->device;
  if (absl::Status status = CheckLength(Estimate(*job).seconds); !status.ok())
    return Job::Complete(std::move(job), {std::move(status), device});
  AwaitReplicas(std::move(job), 0);
}

void Scheduler::AwaitReplicas(std::unique_ptr<Job> job, size_t first) {
  const int device = job->work->device;
  const auto& replicas = job->work->replicas;
  for (; first < replicas.size() && replicas[first]->filled(); ++first)
    replicas[first]->MarkUsed();
  if (first == replicas.size()) return workers_[device]->Submit(std::move(job));

  std::shared_ptr<Replica> replica = replicas[first];
  const Tenant tenant = job->caller.tenant;
  const auto load = static_cast<int64_t>(job->cost->seconds * 1e9);
  awaiting_[device] += load;
  const std::shared_ptr<StoredTensor> source =
      replica->Await([this, device, load, first, job = std::move(job)](
                         const absl::Status& filled) mutable {
        awaiting_[device] -= load;
        if (filled.ok()) return AwaitReplicas(std::move(job), first);
        Job::Complete(std::move(job), {filled, device});
      });
  if (source == nullptr) return;
  // Others may come to wait for it, so it has no caller's deadline.
  JobBuilder builder(store_, device, {.tenant = tenant});
  builder.AddFill(replica, *source);
  std::unique_ptr<Job> fill = std::move(builder).Build();
  fill->done = [replica = std::move(replica)](const Result& result) {
    replica->Finish(result.status);
  };
  Submit(std::move(fill));
}

bool Scheduler::Stalled(Clock::duration limit) const {
  const Time now = Clock::now();
  return absl::c_any_of(workers_, [&](const auto& worker) {
    return worker->waiting_since() < now - limit;
  });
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
