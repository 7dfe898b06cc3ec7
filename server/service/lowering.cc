#include "server/service/lowering.h"

#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "common/retry.h"
#include "common/status_macros.h"

namespace remul::server {
namespace {

absl::Status LowerOp(std::span<const CheckedOp> ops, int index, Store& store,
                     ResponseWriter& response, JobBuilder& builder) {
  const CheckedOp& op = ops[index];
  // Where each output is computed, and where it is then copied.
  absl::InlinedVector<std::optional<View>, 2> targets(op.outputs.size());
  absl::InlinedVector<std::optional<View>, 2> copies(op.outputs.size());
  for (int i = 0; i < std::ssize(op.outputs); ++i) {
    const std::optional<CheckedOutput>& output = op.outputs[i];
    if (!output || output->fused) continue;
    targets[i] = output->region;
    if (output->IsInline()) {
      REMUL_ASSIGN_OR_RETURN(targets[i],
                             response.NewInline({index, i}, output->layout));
    }
    if (output->tensor == nullptr) continue;
    if (!output->tensor->allocated())
      REMUL_RETURN_IF_ERROR(builder.Allocate(*output->tensor));
    copies[i] = std::exchange(targets[i],
                              View{output->layout, {.tensor = output->tensor}});
  }
  Lowering lowering{store, builder, ops, index, targets};
  REMUL_RETURN_IF_ERROR(op.lower(op, lowering));
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i] && targets[i]->source.tensor != nullptr)
      builder.ClearPadding(*targets[i]->source.tensor);
    if (copies[i])
      REMUL_RETURN_IF_ERROR(builder.AddCopy(*targets[i], *copies[i]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status LowerOps(std::span<const CheckedOp> ops, Range range, Store& store,
                      ResponseWriter& response, JobBuilder& builder) {
  for (const CheckedOp& op : ops.subspan(range.begin, range.size)) {
    for (const CheckedOp::Input& input : op.inputs) {
      if (input.view.source.tensor != nullptr)
        REMUL_RETURN_IF_ERROR(builder.HoldReplica(input.view.source.tensor));
    }
  }
  for (auto i = static_cast<int>(range.begin); i < range.end(); ++i) {
    const absl::Status status = LowerOp(ops, i, store, response, builder);
    if (status.ok()) continue;
    std::string op = absl::StrFormat("ops[%d].%s", i, ops[i].kind);
    const auto output = absl::c_find_if(
        ops[i].outputs, [](const auto& each) { return each.has_value(); });
    if (output != ops[i].outputs.end())
      op += ", whose result is " + (*output)->layout.ToString();
    return WithRetryMs(
        {status.code(), absl::StrFormat("%s: %s", op, status.message())},
        RetryMs(status));
  }
  return absl::OkStatus();
}

}  // namespace remul::server
