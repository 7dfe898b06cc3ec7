#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "server/backend/operations.h"
#include "server/core/field.h"
#include "server/service/ops/kinds.h"

namespace remul::server {

absl::Status Check(const v1::TopK& top_k, OpChecker& checker) {
  REMUL_RETURN_IF_ERROR(CheckKnown(top_k));
  REMUL_ASSIGN_OR_RETURN(const View source,
                         checker.AddInput("source", top_k.source()));
  const DType dtype = source.layout.dtype();
  if (source.layout.rank() == 0 || IsComplex(dtype) || IsFp8(dtype) ||
      dtype == DType::kI64) {
    return absl::InvalidArgumentError(
        absl::StrFormat("source is %s; it needs an axis, and the type f16, "
                        "bf16, f32, f64, i8 or i32",
                        source.layout.ToString()));
  }
  Dims shape = source.layout.shape();
  if (top_k.k() < 1 || top_k.k() > shape.back()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "k is %d; it must be from 1 to the length of a row, which is %d",
        top_k.k(), shape.back()));
  }
  if (top_k.k() > Shortlists::kMostEntries) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "k is %d but the limit is %d", top_k.k(), Shortlists::kMostEntries));
  }
  shape.back() = top_k.k();
  REMUL_ASSIGN_OR_RETURN(const Layout values, Layout::Create(dtype, shape));
  REMUL_ASSIGN_OR_RETURN(const Layout indices,
                         In("indices", Layout::Create(DType::kI64, shape)));
  REMUL_RETURN_IF_ERROR(checker.AddOutput("values", top_k.values(), values));
  return checker.AddOutput("indices", top_k.indices(), indices);
}

void FuseSelections(std::span<CheckedOp> ops) {
  for (const CheckedOp& op : ops) {
    const v1::Tensor& source = op.message->top_k().source();
    if (!source.has_op_output()) continue;
    CheckedOutput& scores =
        *ops[source.op_output().op()].outputs[source.op_output().output()];
    scores.fused = scores.gemm && scores.gemm->desc.reads_ab() &&
                   scores.readers == 1 && !scores.region && !scores.array &&
                   !scores.message->inline_data() &&
                   !scores.message->has_store() &&
                   op.inputs[0].view.layout == scores.layout;
  }
}

absl::Status LowerTopK(const CheckedOp& op, Lowering& lowering) {
  JobBuilder& builder = lowering.builder;
  // Both are computed, though only one may be wanted.
  for (int i = 0; i < 2; ++i) {
    std::optional<View>& target = lowering.targets[i];
    if (target) continue;
    const Layout& layout = op.outputs[i]->layout;
    target = {layout, {.tensor = lowering.store.NewTensor(layout)}};
    REMUL_RETURN_IF_ERROR(builder.Allocate(*target->source.tensor));
  }
  const TopKViews best{*lowering.targets[0], *lowering.targets[1]};
  if (const v1::Tensor& source = op.message->top_k().source();
      source.has_op_output()) {
    const OutputId id{source.op_output().op(), source.op_output().output()};
    const CheckedOutput& scores = *lowering.ops[id.op].outputs[id.output];
    if (scores.fused) return builder.AddTopK(id, *scores.gemm, best);
  }
  return builder.AddTopK(op.inputs[0].view, best);
}

}  // namespace remul::server
