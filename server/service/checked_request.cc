#include "server/service/checked_request.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/service/device_needs.h"
#include "server/service/ops/kinds.h"
#include "server/service/overlaps.h"

namespace remul::server {

absl::Status CheckedRequest::Check(const v1::ExecuteRequest& request,
                                   Decoder& decoder, const Store& store,
                                   const Scheduler& scheduler,
                                   ResponseWriter& response) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request)));
  if (request.ops().empty())
    return absl::InvalidArgumentError("ops has 0 entries; give one or more");
  if (request.ops_size() > store.limits.ops) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "ops has %d entries but the limit is %d (--max-ops); split the request",
        request.ops_size(), store.limits.ops));
  }
  for (const v1::Op& message : request.ops()) {
    absl::StatusOr<CheckedOp> op = CheckOp(message, ops, decoder, store);
    REMUL_RETURN_IF_ERROR(InOp(ops.size(), op.status()));
    for (const CheckedOp::Input& input : op->inputs)
      sent_bytes += std::ssize(input.view.source.bytes);
    ops.push_back(*std::move(op));
  }
  REMUL_RETURN_IF_ERROR(CheckOverlaps(ops));
  FuseSelections(ops);
  if (!decoder.has_arrays()) chain = FuseChain(ops, store);
  REMUL_RETURN_IF_ERROR(response.LayOut(ops, decoder));
  const std::optional<int> requested =
      request.has_device() ? std::optional(request.device()) : std::nullopt;
  if (!requested && store.heaps.size() > 1)
    needs = NeedsOf(ops, decoder.tenant());
  const DeviceNeeds none;
  REMUL_ASSIGN_OR_RETURN(
      device, scheduler.ChooseDevice(requested, needs ? *needs : none));
  return CheckFamilies(ops, device, scheduler.Family(device));
}

}  // namespace remul::server
