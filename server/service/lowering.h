#ifndef REMUL_SERVER_SERVICE_LOWERING_H_
#define REMUL_SERVER_SERVICE_LOWERING_H_

#include <optional>
#include <span>

#include "absl/status/status.h"
#include "server/job/job_builder.h"
#include "server/service/checked_op.h"
#include "server/service/response_writer.h"

namespace remul::server {

// What the lowering of one op is given.
struct Lowering {
  Store& store;
  JobBuilder& builder;
  // All of the request's ops, and which of them this is.
  std::span<const CheckedOp> ops;
  int index;
  // Where each output is to be computed. It is empty for one that is not wanted
  // or is fused.
  std::span<std::optional<View>> targets;
};

// Adds a range of a request's ops to a job, and takes memory for their outputs.
absl::Status LowerOps(std::span<const CheckedOp> ops, Range range, Store& store,
                      ResponseWriter& response, JobBuilder& builder);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_LOWERING_H_
