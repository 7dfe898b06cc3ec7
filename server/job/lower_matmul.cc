// Lowering to Matmul.

#include <utility>

#include "common/status_macros.h"
#include "server/job/job_builder.h"

namespace remul::server {

absl::Status JobBuilder::AddGemm(OutputId output, const GemmTask& task,
                                 const View& d) {
  if (d.layout.elements() == 0) {
    work_->outputs.emplace_back(output, std::nullopt);
    return absl::OkStatus();
  }
  PlacedOperands operands;
  REMUL_ASSIGN_OR_RETURN(operands[kD], Place(d.layout, d.source));
  REMUL_RETURN_IF_ERROR(PlaceInputs(task, operands));
  const GemmSpec& spec = task.desc.spec();
  FoldedOperands folded =
      Fold(operands, d.layout.shape(), !spec.options.deterministic);
  work_->outputs.emplace_back(output, work_->ops.size());
  if (task.desc.reads_ab()) {
    Append(Matmul{InputsOf(task, folded), *folded.matrices[kD],
                  std::move(folded.loops)},
           operands);
  } else {
    // Only the terms beside the product are left.
    Append(Copy{folded.matrices[kC], *folded.matrices[kD], spec.beta,
                folded.matrices[kBias], spec.options.activation,
                std::move(folded.loops)},
           operands);
  }
  return absl::OkStatus();
}

absl::Status JobBuilder::AddFinish(const GemmTask& task, const View& sums,
                                   const View& d) {
  PlacedOperands operands;
  REMUL_ASSIGN_OR_RETURN(operands[kSums], Place(sums.layout, sums.source));
  REMUL_ASSIGN_OR_RETURN(operands[kD], Place(d.layout, d.source));
  REMUL_RETURN_IF_ERROR(PlaceTerms(task, operands));
  const GemmSpec& spec = task.desc.spec();
  auto [matrices, loops] = Fold(operands, d.layout.shape());
  Append(Copy{matrices[kC], *matrices[kD], spec.beta, matrices[kBias],
              spec.options.activation, std::move(loops),
              Copy::Sums{*matrices[kSums], spec.alpha, matrices[kRowScale],
                         matrices[kColScale]}},
         operands);
  return absl::OkStatus();
}

absl::Status JobBuilder::PlaceInputs(const GemmTask& task,
                                     PlacedOperands& operands) {
  if (task.desc.reads_ab()) {
    for (const auto& [from, to] : task.gathers) {
      REMUL_RETURN_IF_ERROR(Allocate(*to.source.tensor));
      REMUL_RETURN_IF_ERROR(AddCopy(from, to));
      ClearPadding(*to.source.tensor);
    }
    REMUL_ASSIGN_OR_RETURN(operands[kA], Place(task.desc.spec().a, task.a));
    REMUL_ASSIGN_OR_RETURN(operands[kB], Place(task.desc.spec().b, task.b));
  }
  return PlaceTerms(task, operands);
}

absl::Status JobBuilder::PlaceTerms(const GemmTask& task,
                                    PlacedOperands& operands) {
  const GemmSpec& spec = task.desc.spec();
  const auto place = [&](Role role, const Layout& layout,
                         const Source& source) -> absl::Status {
    REMUL_ASSIGN_OR_RETURN(operands[role], Place(layout, source));
    return absl::OkStatus();
  };
  if (task.desc.reads_ab()) {
    if (spec.scale_a)
      REMUL_RETURN_IF_ERROR(place(kRowScale, *spec.scale_a, task.scale_a));
    if (spec.scale_b)
      REMUL_RETURN_IF_ERROR(place(kColScale, *spec.scale_b, task.scale_b));
  }
  if (task.desc.reads_c()) REMUL_RETURN_IF_ERROR(place(kC, *spec.c, task.c));
  if (spec.bias) REMUL_RETURN_IF_ERROR(place(kBias, *spec.bias, task.bias));
  return absl::OkStatus();
}

MatmulInputs JobBuilder::InputsOf(const GemmTask& task,
                                  const FoldedOperands& folded) {
  const GemmSpec& spec = task.desc.spec();
  MatmulInputs inputs{.a = *folded.matrices[kA],
                      .b = *folded.matrices[kB],
                      .result_type = spec.output,
                      .alpha = spec.alpha,
                      .beta = spec.beta,
                      .options = spec.options,
                      .c = folded.matrices[kC],
                      .bias = folded.matrices[kBias],
                      .row_scale = folded.matrices[kRowScale],
                      .col_scale = folded.matrices[kColScale]};
  inputs.a.conjugate = spec.conjugate_a;
  inputs.b.conjugate = spec.conjugate_b;
  if (!spec.options.emulated) return inputs;
  // A view that has to be repacked is read from a temporary.
  if (task.a.tensor != nullptr && task.a.tensor->padded().Place(spec.a))
    inputs.a_splits = SplitsOf(task.a.tensor);
  if (task.b.tensor != nullptr && task.b.tensor->padded().Place(spec.b))
    inputs.b_splits = SplitsOf(task.b.tensor);
  return inputs;
}

std::shared_ptr<const SplitSource> JobBuilder::SplitsOf(
    const std::shared_ptr<StoredTensor>& tensor) {
  if (!tensor->complete()) return nullptr;
  const std::byte* const data = tensor->home() == heap_.index()
                                    ? tensor->buffer()->data()
                                    : replicated_.at(tensor.get());
  return std::make_shared<const SplitSource>(
      SplitSource{tensor, data, &heap_, job_->caller.tenant});
}

}  // namespace remul::server
