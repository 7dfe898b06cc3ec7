#include "server/service/checked_op.h"

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "server/core/field.h"
#include "server/service/ops/kinds.h"

namespace remul::server {

absl::StatusOr<CheckedOp> CheckOp(const v1::Op& message,
                                  std::span<CheckedOp> earlier,
                                  Decoder& decoder, const Store& store) {
  REMUL_RETURN_IF_ERROR(CheckKnown(message));
  const auto check = [&](const char* kind, const auto& fields,
                         auto lower) -> absl::StatusOr<CheckedOp> {
    CheckedOp op{kind, &message, lower};
    OpChecker checker(op, earlier, decoder, store);
    REMUL_RETURN_IF_ERROR(In(kind, Check(fields, checker)));
    return op;
  };
  if (message.has_gemm()) return check("gemm", message.gemm(), LowerMatmul);
  if (message.has_copy()) return check("copy", message.copy(), LowerCopy);
  if (message.has_gemm_backward())
    return check("gemm_backward", message.gemm_backward(), LowerMatmul);
  if (message.has_top_k()) return check("top_k", message.top_k(), LowerTopK);
  if (message.has_put_program())
    return check("put_program", message.put_program(), LowerPutProgram);
  if (message.has_run_program())
    return check("run_program", message.run_program(), LowerRunProgram);
  return absl::InvalidArgumentError(
      "kind is missing; give gemm, copy, gemm_backward, top_k, put_program or "
      "run_program");
}

absl::Status InOp(size_t index, const absl::Status& status) {
  return status.ok() ? status
                     : In(absl::StrCat("ops[", index, "]").c_str(), status);
}

}  // namespace remul::server
