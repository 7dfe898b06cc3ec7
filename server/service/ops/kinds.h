#ifndef REMUL_SERVER_SERVICE_OPS_KINDS_H_
#define REMUL_SERVER_SERVICE_OPS_KINDS_H_

#include <span>

#include "absl/status/status.h"
#include "remul/v1/op.pb.h"
#include "server/service/lowering.h"
#include "server/service/op_checker.h"

namespace remul::server {

// Each kind of op has a file here, with its check and its lowering. The message
// of a check's error starts with a field of the message that it was given.

absl::Status Check(const v1::Copy& copy, OpChecker& checker);
absl::Status LowerCopy(const CheckedOp& op, Lowering& lowering);

absl::Status Check(const v1::Gemm& gemm, OpChecker& checker);
absl::Status Check(const v1::GemmBackward& message, OpChecker& checker);
absl::Status LowerMatmul(const CheckedOp& op, Lowering& lowering);
// Refuses algorithms that were pinned for another `family` than `device`'s.
absl::Status CheckFamilies(std::span<const CheckedOp> ops, int device,
                           uint32_t family);

absl::Status Check(const v1::TopK& top_k, OpChecker& checker);
absl::Status LowerTopK(const CheckedOp& op, Lowering& lowering);
// Marks the products that a TopK can compute by itself.
void FuseSelections(std::span<CheckedOp> ops);

absl::Status Check(const v1::PutProgram& put, OpChecker& checker);
absl::Status LowerPutProgram(const CheckedOp& op, Lowering& lowering);
absl::Status Check(const v1::RunProgram& run, OpChecker& checker);
absl::Status LowerRunProgram(const CheckedOp& op, Lowering& lowering);

}  // namespace remul::server

#endif  // REMUL_SERVER_SERVICE_OPS_KINDS_H_
