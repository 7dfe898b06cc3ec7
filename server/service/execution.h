#ifndef REMUL_SERVER_SERVICE_EXECUTION_H_
#define REMUL_SERVER_SERVICE_EXECUTION_H_

#include <memory>
#include <span>
#include <vector>

#include "remul/v1/gemm_service.pb.h"
#include "server/job/job_builder.h"
#include "server/scheduler/scheduler.h"
#include "server/service/call.h"
#include "server/service/checked_op.h"
#include "server/service/output_store.h"

namespace remul::server {

// Adds how its job ran to a response that has been laid out.
void Encode(const Result& result, uint64_t request_id,
            v1::ExecuteResponse& response);

// One Execute call, from its request to a job and from the job's result to its
// response. All that it is given outlives it.
class Execution {
 public:
  Execution(Store& store, const CallContext& context,
            const v1::ExecuteRequest& request, v1::ExecuteResponse& response)
      : store_(store),
        context_(context),
        request_(request),
        response_(response),
        outputs_(store, context.caller.tenant, context.Lease(request.lease())) {
  }

  // Checks and admits the whole request, and only then takes memory for it.
  absl::StatusOr<std::unique_ptr<Job>> Prepare(Scheduler& scheduler);

  // After Prepare: whether an equal request may run the same work, for as long
  // as none of its sources is dropped.
  bool repeatable() const { return repeatable_; }
  // What it names, for DropObserver.
  std::span<const void* const> sources() const { return sources_; }
  // The estimate by which it was admitted.
  double seconds() const { return seconds_; }
  // Bytes that Finish will copy.
  int64_t returned_bytes() const { return returned_bytes_; }
  // Stores the job's outputs and fills in the response.
  absl::Status Finish(const Result& result);

 private:
  // An output on its way into the response.
  struct Returned {
    std::shared_ptr<std::byte> data;
    int64_t bytes;
    v1::OutputResult* result;
  };

  // Where an output is computed, if anywhere, and where it is then copied.
  struct Destination {
    std::optional<View> first;
    std::optional<View> second;
  };

  // Lays out the response, and refuses one that would be too large.
  absl::Status LayOutResponse(std::span<const CheckedOp> ops,
                              const Decoder& decoder);
  // Adds what the output takes of the response to `bytes`.
  absl::Status LayOutOutput(const CheckedOutput& output,
                            v1::OutputResult& result, int64_t& bytes);
  absl::StatusOr<int> ChooseDevice(std::span<const CheckedOp> ops,
                                   const Scheduler& scheduler);
  absl::Status Lower(std::span<const CheckedOp> ops, int index,
                     JobBuilder& builder);
  // Takes the memory that an output needs.
  absl::StatusOr<Destination> Open(const CheckedOutput& output, OutputId id,
                                   JobBuilder& builder);

  Store& store_;
  const CallContext& context_;
  const v1::ExecuteRequest& request_;
  v1::ExecuteResponse& response_;
  OutputStore outputs_;
  absl::InlinedVector<const void*, 4> sources_;
  std::vector<Returned> returned_;
  int64_t returned_bytes_ = 0;
  double seconds_ = 0;
  bool repeatable_ = true;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_EXECUTION_H_
