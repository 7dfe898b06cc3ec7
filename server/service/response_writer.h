#ifndef REMUL_SERVER_SERVICE_RESPONSE_WRITER_H_
#define REMUL_SERVER_SERVICE_RESPONSE_WRITER_H_

#include <memory>
#include <span>
#include <vector>

#include "remul/v1/gemm_service.pb.h"
#include "server/job/job.h"
#include "server/service/call.h"
#include "server/service/checked_op.h"
#include "server/service/output_store.h"

namespace remul::server {

// Says how its job ran.
void Encode(const Result& result, uint64_t request_id, v1::Report& report);
// Adds how its job ran to a response that has been laid out.
void Encode(const Result& result, uint64_t request_id,
            v1::ExecuteResponse& response);

// Writes the response of one Execute call, and stores the outputs that it
// names. All that it is given outlives it.
class ResponseWriter {
 public:
  ResponseWriter(Store& store, const CallContext& context,
                 const std::string& lease, v1::ExecuteResponse& response)
      : store_(store),
        context_(context),
        response_(response),
        outputs_(store, context.caller.tenant, lease) {}

  // Writes all that is known before the job, and refuses a response that would
  // be too large.
  absl::Status LayOut(std::span<const CheckedOp> ops, const Decoder& decoder);
  // After LayOut: the bytes of tensors that Finish will copy.
  int64_t inline_bytes() const { return inline_bytes_; }

  // Memory for an output that Finish is to copy into the response.
  absl::StatusOr<View> NewInline(OutputId id, const Layout& layout);
  // Due once the stored outputs have their memory.
  absl::Status MakeHandles() { return outputs_.MakeHandles(); }

  // Where Finish has to be called, or null if any thread will do.
  ThreadPool* FinishPool(NameWriter& names) const {
    return outputs_.CommitPool(names);
  }
  // Stores the job's outputs and fills in the rest.
  absl::Status Finish(const Result& result, NameWriter& names);

 private:
  struct Inline {
    std::shared_ptr<std::byte> data;
    int64_t bytes;
    v1::OutputResult* result;
  };

  // These add what they take of the response to `bytes`.
  absl::Status LayOutProgram(const CheckedOp& op, const Decoder& decoder,
                             v1::ProgramInfo& info, int64_t& bytes);
  absl::Status LayOutOutput(const CheckedOutput& output,
                            v1::OutputResult& result, int64_t& bytes);

  Store& store_;
  const CallContext& context_;
  v1::ExecuteResponse& response_;
  OutputStore outputs_;
  std::vector<Inline> inline_;
  int64_t inline_bytes_ = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_RESPONSE_WRITER_H_
