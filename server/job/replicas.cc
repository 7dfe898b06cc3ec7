// Copies of stored tensors on other devices than their home.

#include <utility>

#include "common/status_macros.h"
#include "server/job/job_builder.h"

namespace remul::server {

absl::StatusOr<std::byte*> JobBuilder::Localize(
    const std::shared_ptr<StoredTensor>& tensor) {
  if (tensor->home() == heap_.index()) {
    work_->holds.push_back(tensor->buffer());
    return tensor->buffer()->data();
  }
  std::byte*& data = replicated_[tensor.get()];
  if (data != nullptr) return data;
  REMUL_ASSIGN_OR_RETURN(
      std::shared_ptr<Replica> replica,
      tensor->ReplicaOn(heap_, job_->caller.tenant, work_->replicas));
  // Filling it may yet fail.
  work_->repeatable &= replica->filled();
  data = replica->buffer().data();
  work_->replicas.push_back(std::move(replica));
  return data;
}

absl::Status JobBuilder::HoldReplica(
    const std::shared_ptr<StoredTensor>& tensor) {
  if (tensor->home() == heap_.index() || !tensor->IsOn(heap_.index()))
    return absl::OkStatus();
  return Localize(tensor).status();
}

void JobBuilder::AddFill(const std::shared_ptr<Replica>& replica,
                         const StoredTensor& tensor) {
  const int64_t elements =
      tensor.padded().padded_rows() * tensor.padded().pitch();
  const MatrixBatch to = MatrixBatch::Rows(
      replica->buffer().data(), tensor.layout().dtype(), 1, elements, elements);
  MatrixBatch from = to;
  from.data = tensor.buffer()->data();
  from.space = Space::kPeer;
  AddMove({from, to}, nullptr, to.data);
  work_->holds.push_back(tensor.buffer());
  work_->holds.push_back(replica);
}

}  // namespace remul::server
