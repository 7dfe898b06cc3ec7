#ifndef REMUL_SERVER_SERVICE_SERVICE_H_
#define REMUL_SERVER_SERVICE_SERVICE_H_

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "common/thread_pool.h"
#include "common/unique_fd.h"
#include "remul/v1/gemm_service.pb.h"
#include "remul/v1/local.pb.h"
#include "server/scheduler/scheduler.h"
#include "server/service/call.h"
#include "server/service/call_log.h"
#include "server/service/durable/name_writer.h"
#include "server/service/prepared_calls.h"
#include "server/service/serial_queues.h"
#include "server/service/tenant_table.h"
#include "server/service/transfer/ticket_table.h"
#include "server/store/store.h"

namespace remul::server {

// The meaning of each call, whichever lane it came by. Thread-safe, and no
// method blocks for long. Where a method takes a Done, its other arguments must
// stay valid until that is called.
class Service {
 public:
  // What is left to read of a stored tensor, in bytes.
  struct Reading {
    std::shared_ptr<StoredTensor> tensor;
    Range left;
  };

  // What a connection counts as, from its first call on.
  struct ConnectionSlot {
    Budget::Reservation connection;
    Budget::Reservation descriptor;
    Budget::Reservation rings;
    ConnectionTable::Registration listed;
  };

  Service(Store& store, Scheduler& scheduler,
          CallLog::Observer observer = nullptr);

  TenantTable& tenants() { return tenants_; }
  NameWriter& names() { return names_; }
  CallLog& calls() { return calls_; }
  const TicketTable& tickets() const { return tickets_; }
  const std::string& instance() const { return instance_; }
  absl::StatusOr<ConnectionSlot> ReserveConnection(const Caller& caller,
                                                   Peer peer,
                                                   int64_t ring_bytes = 0);

  // UNAVAILABLE once it has begun to drain.
  absl::Status CheckOpen() const;
  // Refuses new work, and waits until what it had accepted has been answered
  // and its results fetched, or until `deadline`.
  void Drain(Time deadline);

  // For GetServerInfo. It is known only once gRPC has its port.
  void SetSocketPath(std::string path) ABSL_LOCKS_EXCLUDED(mutex_);
  // How long a transport's thread may poll before it sleeps.
  Clock::duration spin_time() const {
    return MaySpin(store_.heaps.front()->device().traits()) ? kSpinTime
                                                            : Clock::duration();
  }
  bool Busy() const { return scheduler_.Busy(); }
  InlinePoller NewInlinePoller() { return scheduler_.NewInlinePoller(); }
  const Limits& limits() const { return store_.limits; }

  // Calls a unary method of either form, and answers by `done`.
  template <typename Method, typename Request, typename Response>
  void Call(Method method, const CallContext& context, const Request& request,
            Response& response, Done done) {
    if constexpr (std::is_invocable_v<Method, Service*, const CallContext&,
                                      const Request&, Response&>) {
      done((this->*method)(context, request, response));
    } else {
      (this->*method)(context, request, response, std::move(done));
    }
  }

  // service.cc
  void Execute(const CallContext& context, const v1::ExecuteRequest& request,
               v1::ExecuteResponse& response, Done done);
  // Execute, for a request that is still serialised. That saves parsing and
  // checking one that has come before. `request` is free for reuse on return,
  // and `response` is on an arena.
  void ExecuteSerialized(const CallContext& context, std::string_view request,
                         v1::ExecuteResponse& response, Done done);

  // execute_stream.cc. Unless it refuses the call, it fills in `tickets`, and
  // calls `done` later.
  absl::Status ExecuteStream(const CallContext& context,
                             const v1::ExecuteStreamRequest& request,
                             v1::Tickets& tickets,
                             v1::ExecuteResponse& response, Done done);

  // server_info.cc
  absl::Status GetServerInfo(const CallContext& context,
                             const v1::GetServerInfoRequest& request,
                             v1::GetServerInfoResponse& response);

  // usage.cc
  void GetUsage(const CallContext& context, const v1::GetUsageRequest& request,
                v1::GetUsageResponse& response, Done done);

  // leases.cc. A lease that was opened is held until DetachLease.
  absl::Status OpenLease(const CallContext& context,
                         const v1::OpenLeaseRequest& request,
                         v1::OpenLeaseResponse& response);
  void DetachLease(const std::string& lease);
  absl::Status CloseLease(const CallContext& context,
                          const v1::CloseLeaseRequest& request,
                          v1::CloseLeaseResponse& response);
  void RegisterRegion(const CallContext& context, UniqueFd fd,
                      const v1::RegisterRegionRequest& request,
                      v1::RegisterRegionResponse& response, Done done);
  absl::Status ReleaseRegion(const CallContext& context,
                             const v1::ReleaseRegionRequest& request,
                             v1::ReleaseRegionResponse& response);

  // tensors.cc
  absl::Status StatTensor(const CallContext& context,
                          const v1::StatTensorRequest& request,
                          v1::StatTensorResponse& response);
  absl::Status ListTensors(const CallContext& context,
                           const v1::ListTensorsRequest& request,
                           v1::ListTensorsResponse& response);
  void DeleteTensor(const CallContext& context,
                    const v1::DeleteTensorRequest& request,
                    v1::DeleteTensorResponse& response, Done done);

  // programs.cc
  absl::Status StatProgram(const CallContext& context,
                           const v1::StatProgramRequest& request,
                           v1::StatProgramResponse& response);
  absl::Status ListPrograms(const CallContext& context,
                            const v1::ListProgramsRequest& request,
                            v1::ListProgramsResponse& response);

  // index/calls.cc
  void CreateIndex(const CallContext& context,
                   const v1::CreateIndexRequest& request,
                   v1::CreateIndexResponse& response, Done done);
  absl::Status StatIndex(const CallContext& context,
                         const v1::StatIndexRequest& request,
                         v1::StatIndexResponse& response);
  absl::Status ListIndexes(const CallContext& context,
                           const v1::ListIndexesRequest& request,
                           v1::ListIndexesResponse& response);
  void UpdateIndex(const CallContext& context,
                   const v1::UpdateIndexRequest& request,
                   v1::UpdateIndexResponse& response, Done done);
  void FetchRows(const CallContext& context,
                 const v1::FetchRowsRequest& request,
                 v1::FetchRowsResponse& response, Done done);
  void ListIds(const CallContext& context, const v1::ListIdsRequest& request,
               v1::ListIdsResponse& response, Done done);
  // index/search.cc
  void SearchIndex(const CallContext& context,
                   const v1::SearchIndexRequest& request,
                   v1::SearchIndexResponse& response, Done done);

  // append.cc
  void AppendRows(const CallContext& context,
                  const v1::AppendRowsRequest& request,
                  v1::AppendRowsResponse& response, Done done);

  // streams.cc
  absl::Status BeginUpload(const CallContext& context,
                           const v1::BeginUploadRequest& request,
                           v1::BeginUploadResponse& response);
  // Due before a stream writes its first chunk.
  absl::Status BeginStream(const CallContext& context);
  // `chunk` is free for reuse on return. `done` may take its time.
  void WriteChunk(const CallContext& context,
                  const v1::WriteUploadRequest& chunk, Done done);
  void FinishUpload(const CallContext& context,
                    const v1::FinishUploadRequest& request,
                    v1::FinishUploadResponse& response, Done done);
  absl::Status AbortUpload(const CallContext& context,
                           const v1::AbortUploadRequest& request,
                           v1::AbortUploadResponse& response);
  absl::StatusOr<Reading> BeginRead(const CallContext& context,
                                    const v1::ReadTensorRequest& request);
  // Takes the next bytes of `reading`, which has some left, into `chunk`.
  // `done` may take its time.
  void ReadChunk(const CallContext& context, Reading& reading,
                 HostMemory& chunk, Done done);

 private:
  // Remembers the work under `key`, if that is not empty and the work
  // repeatable.
  void ExecuteAnew(const CallContext& context,
                   const v1::ExecuteRequest& request, std::string_view key,
                   v1::ExecuteResponse& response, Done done);
  // Runs the job, if there is one, and calls `done` on `pool`, or by default on
  // the service's own.
  void RunThenPost(absl::StatusOr<std::unique_ptr<Job>> job, Done done,
                   ThreadPool* pool = nullptr);
  absl::Status Delete(const CallContext& context,
                      const v1::DeleteTensorRequest& request);
  void AppendExclusively(const CallContext& context,
                         const v1::AppendRowsRequest& request,
                         v1::AppendRowsResponse& response, Done done);
  // Runs `work`, which may block, once no other change to the name is under
  // way, and answers by it. It moves about `bytes`, and holds `held_bytes`
  // meanwhile.
  void InTurn(const CallContext& context, const std::string& name,
              int64_t bytes, int64_t held_bytes,
              absl::AnyInvocable<absl::Status()> work, Done done);

  Store& store_;
  Scheduler& scheduler_;
  const std::string instance_;
  absl::Mutex mutex_;
  std::string socket_path_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> draining_ = false;
  TenantTable tenants_;
  CallLog calls_;
  PreparedCalls prepared_;
  TicketTable tickets_;
  SerialQueues changes_;
  // For large copies, and for whatever else a device's thread has no time for.
  ThreadPool pool_;
  // Apart, because a large region takes seconds.
  ThreadPool pinning_{4};
  // Its threads post to the pool.
  NameWriter names_;
  // For InTurn. Apart, so that no small change waits for a large one.
  ThreadPool small_turns_{4};
  ThreadPool large_turns_{2};
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_SERVICE_H_
