#ifndef REMUL_SERVER_SERVICE_EXECUTION_H_
#define REMUL_SERVER_SERVICE_EXECUTION_H_

#include <memory>
#include <optional>
#include <span>

#include "remul/v1/gemm_service.pb.h"
#include "server/scheduler/scheduler.h"
#include "server/service/call.h"
#include "server/service/response_writer.h"

namespace remul::server {

// One Execute call, from its request to a job and from the job's result to its
// response. All that it is given outlives it.
class Execution {
 public:
  Execution(Store& store, const CallContext& context,
            const v1::ExecuteRequest& request, v1::ExecuteResponse& response)
      : store_(store),
        context_(context),
        request_(request),
        response_(store, context, context.Lease(request.lease()), response) {}

  // Checks the whole request and finds it a place in a queue, and only then
  // takes memory for it.
  absl::StatusOr<std::unique_ptr<Job>> Prepare(Scheduler& scheduler);

  // After Prepare: whether an equal request may run the same work, for as long
  // as none of its sources is dropped.
  bool repeatable() const { return repeatable_; }
  // Set if it is repeatable, but its device was chosen by load.
  const std::optional<DeviceNeeds>& needs() const { return needs_; }
  // What it names, for DropObserver.
  std::span<const void* const> sources() const { return sources_; }
  // Bytes that Finish will copy.
  int64_t returned_bytes() const { return response_.inline_bytes(); }
  // Where Finish has to be called, since it will wait for the disk; or null.
  ThreadPool* FinishPool(NameWriter& names) const {
    return response_.FinishPool(names);
  }
  // Stores the job's outputs and fills in the response.
  absl::Status Finish(const Result& result, NameWriter& names) {
    return response_.Finish(result, names);
  }

 private:
  Store& store_;
  const CallContext& context_;
  const v1::ExecuteRequest& request_;
  ResponseWriter response_;
  absl::InlinedVector<const void*, 4> sources_;
  std::optional<DeviceNeeds> needs_;
  bool repeatable_ = false;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_EXECUTION_H_
