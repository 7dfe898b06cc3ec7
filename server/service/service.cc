#include "server/service/service.h"

#include <algorithm>

#include "common/cores.h"
#include "common/status_macros.h"
#include "common/wire.h"
#include "server/core/field.h"
#include "server/service/execution.h"

namespace remul::server {
namespace {

// The most that a device's thread copies into a response itself.
constexpr int64_t kQuickCopyBytes = 64 * kKiB;

void DescribeDevice(const DeviceHeap& heap, Scheduler::TuningStats tuning,
                    v1::DeviceInfo& info) {
  const DeviceTraits& traits = heap.device().traits();
  info.set_kind(traits.kind);
  info.set_name(traits.name);
  info.set_library(traits.library);
  info.set_memory_bytes(heap.Size());
  info.set_used_bytes(heap.Used());
  info.set_plans_tuned(tuning.tuned);
  info.set_plans_waiting(tuning.waiting);
  for (const DType a : kAllDTypes) {
    for (const DType b : kAllDTypes) {
      for (const DType d : kAllDTypes) {
        if (!IsOffered({a, b, d})) continue;
        v1::GemmTypes& offered = *info.add_gemm_types();
        offered.set_a(ToWire(a));
        offered.set_b(ToWire(b));
        offered.set_d(ToWire(d));
        offered.set_widened(traits.is_host ? SizeOf(a) < 4
                                           : !traits.Takes(a, b));
      }
    }
  }
}

}  // namespace

Service::Service(Store& store, Scheduler& scheduler)
    : store_(store),
      scheduler_(scheduler),
      instance_(NewHandle()),
      requests_(store),
      pool_(std::clamp(UsableCores(), 2, 8)) {}

void Service::SetSocketPath(std::string path) {
  absl::MutexLock lock(&mutex_);
  socket_path_ = std::move(path);
}

void Service::Execute(const CallContext& context,
                      const v1::ExecuteRequest& request,
                      v1::ExecuteResponse& response, Done done) {
  ExecuteAnew(context, request, {}, response, std::move(done));
}

void Service::ExecuteSerialized(const CallContext& context,
                                std::string_view request,
                                v1::ExecuteResponse& response, Done done) {
  std::shared_ptr<const KnownRequest> known =
      requests_.Find(context.caller.tenant, request);
  if (known == nullptr) {
    auto& parsed = *google::protobuf::Arena::CreateMessage<v1::ExecuteRequest>(
        response.GetArena());
    if (!parsed.ParseFromArray(request.data(),
                               static_cast<int>(request.size())))
      return done(absl::InvalidArgumentError(
          "execute is not a remul.v1.ExecuteRequest"));
    return ExecuteAnew(context, parsed, request, response, std::move(done));
  }
  auto queued_bytes = ReserveQueued(store_, context.caller.tenant,
                                    known->response.results_size(), 0);
  if (!queued_bytes.ok()) return done(queued_bytes.status());
  auto job = std::make_unique<Job>(
      Job{context.caller, known->work, *std::move(queued_bytes)});
  // The response is made where it is sent, so that it stays in one core's
  // cache.
  job->done = [known = std::move(known), &response,
               done = std::move(done)](const Result& result) mutable {
    response.MergeFrom(known->response);
    Encode(result, response);
    known.reset();
    done(result.status);
  };
  scheduler_.Submit(std::move(job));
}

void Service::ExecuteAnew(const CallContext& context,
                          const v1::ExecuteRequest& request,
                          std::string_view key, v1::ExecuteResponse& response,
                          Done done) {
  const uint64_t epoch = requests_.epoch();
  auto execution =
      std::make_unique<Execution>(store_, context, request, response);
  absl::StatusOr<std::unique_ptr<Job>> job = execution->Prepare(scheduler_);
  if (!job.ok()) {
    execution.reset();
    return done(job.status());
  }
  if (!key.empty() && execution->repeatable())
    requests_.Add(context.caller.tenant, key, epoch, (*job)->work, response);
  (*job)->done = [this, execution = std::move(execution),
                  done = std::move(done)](const Result& result) mutable {
    const bool quick = execution->returned_bytes() <= kQuickCopyBytes;
    auto finish = [execution = std::move(execution), done = std::move(done),
                   result]() mutable {
      absl::Status status = execution->Finish(result);
      execution.reset();
      done(std::move(status));
    };
    if (quick) return finish();
    pool_.Post(std::move(finish));
  };
  scheduler_.Submit(*std::move(job));
}

void Service::RunAside(absl::StatusOr<std::unique_ptr<Job>> job, Done done) {
  auto finish = [this, done = std::move(done)](const Result& result) mutable {
    pool_.Post([done = std::move(done), status = result.status]() mutable {
      done(status);
    });
  };
  if (!job.ok()) return finish({job.status()});
  (*job)->done = std::move(finish);
  scheduler_.Submit(*std::move(job));
}

absl::Status Service::GetServerInfo(const CallContext& /*context*/,
                                    const v1::GetServerInfoRequest& request,
                                    v1::GetServerInfoResponse& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  response.set_version(REMUL_VERSION);
  response.set_instance(instance_);
  {
    absl::MutexLock lock(&mutex_);
    response.set_socket_path(socket_path_);
  }
  for (const auto& heap : store_.heaps)
    DescribeDevice(*heap, scheduler_.Tuning(heap->index()),
                   *response.add_devices());
  for (const char* feature :
       {"gemm", "copy", "gemm_backward", "top_k", "append", "streams", "local"})
    response.add_features(feature);
  if (scheduler_.merges()) response.add_features("merge");
  if (store_.heaps[0]->device().traits().algorithms > 1)
    response.add_features("tuning");
  response.set_pinned_bytes(store_.budget.Used(store_.pinned));
  response.set_queued_bytes(store_.budget.Used(store_.queued));

  v1::Limits& stated = *response.mutable_limits();
  stated.set_max_message_bytes(limits().message_bytes);
  stated.set_max_rank(kMaxRank);
  stated.set_max_top_k(Shortlists::kMostEntries);
  stated.set_max_ops(limits().ops);
  stated.set_max_name_bytes(limits().name_bytes);
  stated.set_max_work_ms(limits().work.count());
  stated.set_lease_grace_ms(limits().lease_grace.count());
  stated.set_upload_idle_ms(limits().upload_idle.count());
  stated.set_max_pinned_bytes(store_.budget.Limit(store_.pinned));
  stated.set_max_queued_bytes(store_.budget.Limit(store_.queued));
  return absl::OkStatus();
}

}  // namespace remul::server
