// Lowering to Copy.

#include <utility>

#include "common/status_macros.h"
#include "server/job/job_builder.h"

namespace remul::server {

absl::Status JobBuilder::AddCopy(const View& from, const View& to) {
  if (to.layout.elements() == 0) return absl::OkStatus();
  PlacedOperands operands;
  REMUL_ASSIGN_OR_RETURN(operands[kC], Place(from.layout, from.source));
  REMUL_ASSIGN_OR_RETURN(operands[kD], Place(to.layout, to.source));
  FoldedOperands folded = Fold(operands, to.layout.shape());
  Append(Copy{.from = folded.matrices[kC],
              .to = *folded.matrices[kD],
              .loops = std::move(folded.loops)},
         operands);
  return absl::OkStatus();
}

void JobBuilder::ClearPadding(const StoredTensor& tensor, int64_t first_row) {
  const PaddedLayout& padded = tensor.padded();
  if (padded.bytes() == 0) return;
  std::shared_ptr<DeviceBuffer> buffer = tensor.buffer();
  const MatrixBatch all =
      MatrixBatch::Rows(buffer->data(), tensor.layout().dtype(),
                        padded.padded_rows(), padded.pitch(), padded.pitch());
  const auto clear = [&](Range rows, Range cols) {
    AddMove({.to = all.Slice({0, 1}, rows, cols)}, nullptr, all.data);
  };
  clear({first_row, padded.rows() - first_row},
        {padded.cols(), padded.pitch() - padded.cols()});
  if (padded.zero_tail())
    clear({padded.rows(), padded.padded_rows() - padded.rows()},
          {0, padded.pitch()});
  work_->holds.push_back(std::move(buffer));
}

void JobBuilder::AddMove(Copy copy, const std::byte* read,
                         const std::byte* written) {
  if (copy.to.elements() > 0)
    Append(std::move(copy), {&read, 1}, {&written, 1});
}

}  // namespace remul::server
