#include "server/service/execution.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "common/status_macros.h"
#include "server/service/checked_request.h"
#include "server/service/lowering.h"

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
  Decoder decoder(store_, context_.caller.tenant);
  CheckedRequest checked;
  REMUL_RETURN_IF_ERROR(
      checked.Check(request_, decoder, store_, scheduler, response_));
  sources_.assign(decoder.sources().begin(), decoder.sources().end());
  auto& [ops, chain, sent_bytes, device, needs] = checked;

  REMUL_RETURN_IF_ERROR(CountQueued(store_, context_, request_.ops_size(),
                                    sent_bytes + returned_bytes()));
  REMUL_ASSIGN_OR_RETURN(Admission admission,
                         scheduler.Admit(context_.caller, device));

  JobBuilder builder(store_, device, context_.caller);
  REMUL_RETURN_IF_ERROR(
      chain ? LowerChain(*chain, ops, response_, builder)
            : LowerOps(ops, {0, std::ssize(ops)}, store_, response_, builder));
  std::unique_ptr<Job> job = std::move(builder).Build();
  job->admission = std::move(admission);
  REMUL_RETURN_IF_ERROR(scheduler.AdmitWork(*job));
  REMUL_RETURN_IF_ERROR(response_.MakeHandles());
  repeatable_ = job->work->repeatable && absl::c_all_of(ops, WritesOnlyRegions);
  if (!needs) return job;
  for (const auto& operand : needs->operands)
    operand->NoteCall(job->cost->seconds);
  if (repeatable_) needs_ = std::move(needs);
  return job;
}

}  // namespace remul::server
