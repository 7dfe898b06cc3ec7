#ifndef REMUL_SERVER_SERVICE_TRANSFER_PLANNER_H_
#define REMUL_SERVER_SERVICE_TRANSFER_PLANNER_H_

#include <span>

#include "server/service/caller_arrays.h"
#include "server/service/checked_op.h"
#include "server/service/response_writer.h"
#include "server/service/transfer/pipeline.h"

namespace remul::server {

// Adds the stages of a streamed call's ops, in order. Small ops share a stage.
// A large product or copy is cut into tiles; any other large op has its arrays
// brought whole. The outputs that are to be stored have their memory already.
// All that it is given outlives the stages.
absl::Status AddStages(std::span<CheckedOp> ops, const CallerArrays& arrays,
                       ResponseWriter& response, Pipeline& pipeline);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_TRANSFER_PLANNER_H_
