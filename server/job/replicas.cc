// Copies of stored tensors on other devices than their first.

#include <utility>

#include "common/status_macros.h"
#include "server/job/job_builder.h"

namespace remul::server {

absl::StatusOr<std::byte*> JobBuilder::Localize(
    const std::shared_ptr<StoredTensor>& tensor) {
  if (std::shared_ptr<DeviceBuffer> buffer = tensor->BufferOn(heap_.index())) {
    std::byte* data = buffer->data();
    work_->holds.push_back(std::move(buffer));
    return data;
  }
  if (const auto made = work_->replicas.find(tensor);
      made != work_->replicas.end())
    return made->second->data();

  const PaddedLayout& padded = tensor->padded();
  REMUL_ASSIGN_OR_RETURN(
      auto buffer, heap_.AllocateTensor(job_->caller.tenant, padded.bytes()));
  const int64_t elements = padded.padded_rows() * padded.pitch();
  const MatrixBatch replica = MatrixBatch::Rows(
      buffer->data(), tensor->layout().dtype(), 1, elements, elements);
  MatrixBatch original = replica;
  original.data = tensor->BufferOn(tensor->Devices().front())->data();
  original.space = Space::kPeer;
  AddMove({original, replica}, nullptr, replica.data);
  work_->repeatable = false;
  work_->replicas.emplace(tensor, std::move(buffer));
  return replica.data;
}

}  // namespace remul::server
