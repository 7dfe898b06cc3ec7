#include "server/service/service.h"

#include <algorithm>
#include <thread>

#include "common/cores.h"
#include "common/status_macros.h"
#include "server/service/execution.h"

namespace remul::server {
namespace {

// The most that a device's thread copies into a response itself.
constexpr int64_t kQuickCopyBytes = 64 * kKiB;
// How long a draining server waits for a client to start fetching its result.
constexpr std::chrono::milliseconds kLinger(250);

}  // namespace

Service::Service(Store& store, Scheduler& scheduler, CallLog::Observer observer)
    : store_(store),
      scheduler_(scheduler),
      instance_(NewHandle()),
      tenants_(store.budget),
      calls_(tenants_, store.connections, std::move(observer)),
      prepared_(store),
      pool_(std::clamp(UsableCores(), 2, 8)),
      names_(store, scheduler, tenants_) {}

absl::StatusOr<Service::ConnectionSlot> Service::ReserveConnection(
    const Caller& caller, Peer peer, int64_t ring_bytes) {
  const Tenant tenant = caller.tenant;
  ConnectionSlot slot;
  REMUL_ASSIGN_OR_RETURN(
      slot.connection,
      store_.budget.Reserve(store_.connection_count, tenant, 1));
  REMUL_ASSIGN_OR_RETURN(
      slot.descriptor,
      store_.budget.Reserve(store_.descriptor_count, tenant, 1));
  if (ring_bytes > 0) {
    REMUL_ASSIGN_OR_RETURN(
        slot.rings, store_.budget.Reserve(store_.pinned, tenant, ring_bytes));
  }
  slot.listed = store_.connections.Add(caller, std::move(peer));
  return slot;
}

absl::Status Service::CheckOpen() const {
  return draining_ ? absl::UnavailableError("the server is shutting down")
                   : absl::OkStatus();
}

void Service::Drain(Time deadline) {
  draining_ = true;
  for (Time until; Clock::now() < deadline;
       std::this_thread::sleep_for(kLinger / 25)) {
    if (Busy() || names_.Busy() || store_.budget.Used(store_.queued) > 0)
      until = Clock::now() + kLinger;
    if (Clock::now() >= until) break;
  }
  scheduler_.Drain(deadline);
}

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
  std::shared_ptr<const PreparedCall> known =
      prepared_.Find(context.caller.tenant, request);
  std::shared_ptr<const Work> work;
  if (known != nullptr) {
    work = known->needs ? known->WorkOn(*scheduler_.ChooseDevice(std::nullopt,
                                                                 *known->needs))
                        : known->works[0];
  }
  if (work == nullptr) {
    // It may hold replicas that are to give way to this very call.
    known.reset();
    auto& parsed =
        *v1::ExecuteRequest::default_instance().New(response.GetArena());
    if (!parsed.ParseFromArray(request.data(),
                               static_cast<int>(request.size())))
      return done(absl::InvalidArgumentError(
          "execute is not a remul.v1.ExecuteRequest"));
    return ExecuteAnew(context, parsed, request, response, std::move(done));
  }
  absl::StatusOr<Admission> admission = [&]() -> absl::StatusOr<Admission> {
    REMUL_RETURN_IF_ERROR(CheckOpen());
    REMUL_RETURN_IF_ERROR(
        CountQueued(store_, context, known->response.results_size(), 0));
    return scheduler_.Admit(context.caller, work->device, known->cost.seconds);
  }();
  if (!admission.ok()) return done(admission.status());
  auto job = std::make_unique<Job>();
  job->caller = context.caller;
  job->work = std::move(work);
  job->admission = *std::move(admission);
  job->cost = known->cost;
  // The response is made where it is sent, so that it stays in one core's
  // cache.
  job->done = [known = std::move(known), id = context.id, &response,
               done = std::move(done)](const Result& result) mutable {
    response.MergeFrom(known->response);
    Encode(result, id, response);
    known.reset();
    done(result.status);
  };
  scheduler_.Submit(std::move(job));
}

void Service::ExecuteAnew(const CallContext& context,
                          const v1::ExecuteRequest& request,
                          std::string_view key, v1::ExecuteResponse& response,
                          Done done) {
  if (absl::Status open = CheckOpen(); !open.ok()) return done(std::move(open));
  const uint64_t epoch = prepared_.epoch();
  auto execution =
      std::make_unique<Execution>(store_, context, request, response);
  absl::StatusOr<std::unique_ptr<Job>> job = execution->Prepare(scheduler_);
  if (!job.ok()) {
    execution.reset();
    return done(job.status());
  }
  if (!key.empty() && execution->repeatable() && prepared_.Fits(key.size())) {
    const auto sources = execution->sources();
    prepared_.Add({context.caller.tenant,
                   std::string(key),
                   {sources.begin(), sources.end()},
                   {(*job)->work},
                   execution->needs(),
                   *(*job)->cost,
                   response},
                  epoch);
  }
  (*job)->done = [this, execution = std::move(execution),
                  done = std::move(done)](const Result& result) mutable {
    ThreadPool* pool = execution->FinishPool(names_);
    if (pool == nullptr && execution->returned_bytes() > kQuickCopyBytes)
      pool = &pool_;
    auto finish = [this, execution = std::move(execution),
                   done = std::move(done), result]() mutable {
      absl::Status status = execution->Finish(result, names_);
      execution.reset();
      done(std::move(status));
    };
    if (pool == nullptr) return finish();
    pool->Post(std::move(finish));
  };
  scheduler_.Submit(*std::move(job));
}

void Service::RunThenPost(absl::StatusOr<std::unique_ptr<Job>> job, Done done,
                          ThreadPool* pool) {
  if (pool == nullptr) pool = &pool_;
  auto finish = [pool, done = std::move(done)](const Result& result) mutable {
    pool->Post([done = std::move(done), status = result.status]() mutable {
      done(status);
    });
  };
  if (!job.ok()) return finish({job.status()});
  (*job)->done = std::move(finish);
  scheduler_.Submit(*std::move(job));
}

}  // namespace remul::server
