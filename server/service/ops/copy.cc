#include "common/status_macros.h"
#include "server/service/ops/kinds.h"

namespace remul::server {

absl::Status Check(const v1::Copy& copy, OpChecker& checker) {
  REMUL_RETURN_IF_ERROR(CheckKnown(copy));
  REMUL_ASSIGN_OR_RETURN(const View source,
                         checker.AddInput("source", copy.source()));
  REMUL_ASSIGN_OR_RETURN(
      const Layout packed,
      Layout::Create(source.layout.dtype(), source.layout.shape()));
  return checker.AddOutput("output", copy.output(), packed);
}

absl::Status LowerCopy(const CheckedOp& op, Lowering& lowering) {
  if (!lowering.targets[0]) return absl::OkStatus();
  return lowering.builder.AddCopy(op.inputs[0].view, *lowering.targets[0]);
}

}  // namespace remul::server
