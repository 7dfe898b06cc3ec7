#include "server/job/job_builder.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "common/status_macros.h"
#include "server/job/batch.h"

namespace remul::server {

JobBuilder::JobBuilder(Store& store, int device, const Caller& caller)
    : store_(store),
      heap_(*store.heaps[device]),
      work_(std::make_shared<Work>()),
      job_(std::make_unique<Job>()) {
  job_->caller = caller;
  work_->device = device;
  job_->work = work_;
}

absl::Status JobBuilder::Allocate(StoredTensor& tensor) {
  work_->repeatable = false;
  return tensor.Allocate(job_->caller.tenant, heap_, work_->replicas);
}

std::unique_ptr<Job> JobBuilder::Build() && {
  BatchProducts(*work_, levels_, heap_.device().traits(),
                heap_.reserved_scratch());
  work_.reset();
  return std::move(job_);
}

absl::StatusOr<PlacedOperand> JobBuilder::Place(const Layout& layout,
                                                const Source& source) {
  if (source.tensor != nullptr) {
    const auto other = substitutes_.find(source.tensor.get());
    return other == substitutes_.end() || other->second.tensor == source.tensor
               ? PlaceStored(layout, source.tensor)
               : Place(layout, other->second);
  }
  PlacedOperand placed{source.host.get(),
                       layout.dtype(),
                       Space::kHost,
                       &layout.shape(),
                       {layout.offset(), layout.strides()}};
  if (source.host != nullptr) {
    work_->holds.push_back(source.host);
    return placed;
  }
  std::byte*& pinned = pinned_[source.bytes.data()];
  if (pinned == nullptr) {
    REMUL_ASSIGN_OR_RETURN(std::shared_ptr<std::byte> host,
                           store_.staging.Take(std::ssize(source.bytes)));
    pinned = host.get();
    std::memcpy(pinned, source.bytes.data(), source.bytes.size());
    work_->repeatable = false;
    work_->holds.push_back(std::move(host));
  }
  placed.base = pinned;
  return placed;
}

absl::StatusOr<PlacedOperand> JobBuilder::PlaceStored(
    const Layout& layout, const std::shared_ptr<StoredTensor>& tensor) {
  REMUL_ASSIGN_OR_RETURN(std::byte * data, Localize(tensor));
  const PaddedLayout& padded = tensor->padded();
  const DType dtype = layout.dtype();
  if (std::optional<Placement> placement = padded.Place(layout)) {
    return PlacedOperand{data, dtype, Space::kDevice, &layout.shape(),
                         *std::move(placement)};
  }
  // The view crosses the ends of rows, so it needs them without their padding.
  const int64_t cols = padded.cols();
  const int64_t first = layout.offset() / cols;
  const int64_t rows = CeilDiv(layout.end(), cols) - first;
  REMUL_ASSIGN_OR_RETURN(std::byte * packed,
                         NewTemporary(rows * cols * SizeOf(dtype)));
  const MatrixBatch source =
      MatrixBatch::Rows(data, dtype, padded.rows(), cols, padded.pitch())
          .Slice(kRows, {first, rows});
  AddMove({source, MatrixBatch::Rows(packed, dtype, rows, cols, cols)}, data,
          packed);
  return PlacedOperand{packed,
                       dtype,
                       Space::kDevice,
                       &layout.shape(),
                       {layout.offset() - first * cols, layout.strides()}};
}

absl::StatusOr<std::byte*> JobBuilder::NewTemporary(int64_t bytes) {
  REMUL_ASSIGN_OR_RETURN(
      auto buffer,
      heap_.AllocateTensor(job_->caller.tenant, bytes, work_->replicas));
  work_->repeatable = false;
  work_->holds.push_back(buffer);
  return buffer->data();
}

// No op reads host memory that another writes, and a buffer is complete before
// it is read.
void JobBuilder::Append(Op op, Buffers read, Buffers written) {
  int level = 0;
  for (const Buffers buffers : {read, written}) {
    for (const std::byte* buffer : buffers) {
      if (const auto ready = ready_.find(buffer); ready != ready_.end())
        level = std::max(level, ready->second);
    }
  }
  for (const std::byte* buffer : written) {
    if (buffer != nullptr) ready_[buffer] = level + 1;
  }
  levels_.push_back(level);
  work_->ops.push_back(std::move(op));
}

void JobBuilder::Append(Op op, const PlacedOperands& operands) {
  absl::InlinedVector<const std::byte*, kRoles> read;
  absl::InlinedVector<const std::byte*, kRoles> written;
  for (int role = 0; role < kRoles; ++role) {
    if (operands[role] && operands[role]->space == Space::kDevice)
      (IsResult(role) ? written : read).push_back(operands[role]->base);
  }
  Append(std::move(op), read, written);
}

}  // namespace remul::server
