// Lowering to TopK.

#include <utility>

#include "common/status_macros.h"
#include "server/job/job_builder.h"

namespace remul::server {
namespace {

// With an axis of one row in front, if it has no rows.
View WithRows(const View& view) {
  if (view.layout.rank() > 1) return view;
  return {*view.layout.BroadcastTo(Dims{1, view.layout.shape()[0]}),
          view.source};
}

}  // namespace

absl::Status JobBuilder::AddTopK(const View& from, const TopKViews& to) {
  if (from.layout.elements() == 0) return absl::OkStatus();
  const View scores = WithRows(from);
  const TopKViews best{WithRows(to.values), WithRows(to.indices)};
  PlacedOperands operands;
  REMUL_ASSIGN_OR_RETURN(operands[kC], Place(scores.layout, scores.source));
  REMUL_RETURN_IF_ERROR(PlaceResults(best, operands));
  FoldedOperands folded = Fold(operands, scores.layout.shape());
  Append(TopK{*folded.matrices[kC], *folded.matrices[kValues],
              *folded.matrices[kIndices], std::move(folded.loops)},
         operands);
  return absl::OkStatus();
}

absl::Status JobBuilder::AddTopK(OutputId output, const GemmTask& task,
                                 const TopKViews& to) {
  const Layout& scores = task.desc.d();
  if (scores.elements() == 0) {
    work_->outputs.emplace_back(output, std::nullopt);
    return absl::OkStatus();
  }
  PlacedOperands operands;
  REMUL_RETURN_IF_ERROR(PlaceResults(to, operands));
  REMUL_RETURN_IF_ERROR(PlaceInputs(task, operands));
  const GemmSpec& spec = task.desc.spec();
  FoldedOperands folded =
      Fold(operands, scores.shape(), !spec.options.deterministic);
  work_->outputs.emplace_back(output, work_->ops.size());
  Append(TopK{InputsOf(task, folded), *folded.matrices[kValues],
              *folded.matrices[kIndices], std::move(folded.loops)},
         operands);
  return absl::OkStatus();
}

absl::Status JobBuilder::PlaceResults(const TopKViews& to,
                                      PlacedOperands& operands) {
  REMUL_ASSIGN_OR_RETURN(operands[kValues],
                         Place(to.values.layout, to.values.source));
  REMUL_ASSIGN_OR_RETURN(operands[kIndices],
                         Place(to.indices.layout, to.indices.source));
  return absl::OkStatus();
}

}  // namespace remul::server
