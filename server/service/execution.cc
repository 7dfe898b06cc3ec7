#include "server/service/execution.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/service/chain.h"
#include "server/service/device_needs.h"
#include "server/service/lowering.h"
#include "server/service/ops/kinds.h"
#include "server/service/overlaps.h"

namespace remul::server {
namespace {

// Whether all its results go to memory that the caller has provided.
bool WritesOnlyRegions(const CheckedOp& op) {
  return !op.message->has_put_program() &&
         absl::c_all_of(op.outputs, [](const auto& output) {
           return !output || output->fused ||
                  (output->tensor == nullptr && !output->IsInline());
         });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Job>> Execution::Prepare(Scheduler& scheduler) {
  REMUL_RETURN_IF_ERROR(In("request", CheckKnown(request_)));
  if (request_.ops().empty())
    return absl::InvalidArgumentError("ops has 0 entries; give one or more");
  if (request_.ops_size() > store_.limits.ops) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "ops has %d entries but the limit is %d (--max-ops); split the request",
        request_.ops_size(), store_.limits.ops));
  }
  Decoder decoder(store_, context_.caller.tenant);
  absl::InlinedVector<CheckedOp, 1> ops;
  int64_t sent_bytes = 0;
  for (const v1::Op& message : request_.ops()) {
    absl::StatusOr<CheckedOp> op = CheckOp(message, ops, decoder, store_);
    REMUL_RETURN_IF_ERROR(InOp(ops.size(), op.status()));
    for (const CheckedOp::Input& input : op->inputs)
      sent_bytes += std::ssize(input.view.source.bytes);
    ops.push_back(*std::move(op));
  }
  sources_.assign(decoder.sources().begin(), decoder.sources().end());
  REMUL_RETURN_IF_ERROR(CheckOverlaps(ops));
  FuseSelections(ops);
  const std::optional<Chain> chain = FuseChain(ops, store_);
  REMUL_RETURN_IF_ERROR(response_.LayOut(ops, decoder));
  const std::optional<int> requested =
      request_.has_device() ? std::optional(request_.device()) : std::nullopt;
  const bool by_load = !requested && store_.heaps.size() > 1;
  DeviceNeeds needs =
      by_load ? NeedsOf(ops, context_.caller.tenant) : DeviceNeeds();
  REMUL_ASSIGN_OR_RETURN(const int device,
                         scheduler.ChooseDevice(requested, needs));
  REMUL_RETURN_IF_ERROR(CheckFamilies(ops, device, scheduler.Family(device)));

  REMUL_RETURN_IF_ERROR(CountQueued(store_, context_, request_.ops_size(),
                                    sent_bytes + returned_bytes()));
  REMUL_ASSIGN_OR_RETURN(Admission admission,
                         scheduler.Admit(context_.caller, device));

  JobBuilder builder(store_, device, context_.caller);
  REMUL_RETURN_IF_ERROR(chain ? LowerChain(*chain, ops, response_, builder)
                              : LowerOps(ops, store_, response_, builder));
  std::unique_ptr<Job> job = std::move(builder).Build();
  job->admission = std::move(admission);
  REMUL_RETURN_IF_ERROR(scheduler.AdmitWork(*job));
  REMUL_RETURN_IF_ERROR(response_.MakeHandles());
  repeatable_ = job->work->repeatable && absl::c_all_of(ops, WritesOnlyRegions);
  for (const auto& operand : needs.operands)
    operand->NoteCall(job->cost->seconds);
  if (by_load && repeatable_) needs_ = std::move(needs);
  return job;
}

}  // namespace remul::server
