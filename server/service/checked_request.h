#ifndef REMUL_SERVER_SERVICE_CHECKED_REQUEST_H_
#define REMUL_SERVER_SERVICE_CHECKED_REQUEST_H_

#include <optional>

#include "remul/v1/gemm_service.pb.h"
#include "server/scheduler/scheduler.h"
#include "server/service/chain.h"
#include "server/service/checked_op.h"
#include "server/service/response_writer.h"

namespace remul::server {

// A request that has passed every check, and the device that is to run it.
struct CheckedRequest {
  // Fills it in, and lays out the response. It takes no memory for tensors.
  // `request` outlives it.
  absl::Status Check(const v1::ExecuteRequest& request, Decoder& decoder,
                     const Store& store, const Scheduler& scheduler,
                     ResponseWriter& response);

  absl::InlinedVector<CheckedOp, 1> ops;
  std::optional<Chain> chain;
  // Of the tensors in the message.
  int64_t sent_bytes = 0;
  int device = 0;
  // Set if the device was chosen by load.
  std::optional<DeviceNeeds> needs;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_CHECKED_REQUEST_H_
