#ifndef REMUL_SERVER_JOB_JOB_BUILDER_H_
#define REMUL_SERVER_JOB_JOB_BUILDER_H_

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/layout.h"
#include "server/core/gemm_desc.h"
#include "server/job/fold.h"
#include "server/job/job.h"
#include "server/job/task.h"
#include "server/store/store.h"

namespace remul::server {

// Where the largest elements of each row go, and their indices.
struct TopKViews {
  View values;
  View indices;
};

// Lowers checked ops to a job for one device, and takes the memory that they
// need. Nothing is written until the job runs. After an error, drop the
// builder.
class JobBuilder {
 public:
  JobBuilder(Store& store, int device, const Caller& caller);

  DeviceHeap& heap() const { return heap_; }

  // Gives memory on this device to a tensor that the job is to make.
  absl::Status Allocate(StoredTensor& tensor);
  // Zeroes the padding of a tensor on this device, from `first_row` on. Due
  // after the last write to it, since a padded product leaves anything there.
  void ClearPadding(const StoredTensor& tensor, int64_t first_row = 0);

  // A destination is host memory, or whole rows of a tensor that is being made.
  absl::Status AddGemm(OutputId output, const GemmTask& task, const View& d);
  absl::Status AddCopy(const View& from, const View& to);
  absl::Status AddTopK(const View& from, const TopKViews& to);
  // The same of a product that reads a and b, which then never exists whole.
  absl::Status AddTopK(OutputId output, const GemmTask& task,
                       const TopKViews& to);

  std::unique_ptr<Job> Build() &&;

 private:
  // The start of each operand's buffer, by role, where that is on the device.
  using Buffers = std::array<const std::byte*, kRoles>;

  // `operands` holds the results so far.
  absl::Status AddProduct(OutputId output, const GemmTask& task,
                          PlacedOperands& operands);
  // The layouts of `to` outlive `operands`, as does `scores`.
  absl::Status PlaceTopK(const Layout& scores, const TopKViews& to,
                         PlacedOperands& operands);
  // `layout` is not empty, and outlives the result.
  absl::StatusOr<PlacedOperand> Place(const Layout& layout,
                                      const Source& source);
  absl::StatusOr<PlacedOperand> PlaceStored(
      const Layout& layout, const std::shared_ptr<StoredTensor>& tensor);
  // The tensor's memory on this device, copied from another if need be.
  absl::StatusOr<std::byte*> Localize(
      const std::shared_ptr<StoredTensor>& tensor);
  absl::StatusOr<std::byte*> NewTemporary(int64_t bytes);
  // Copies `from` to `to`, or zeroes `to`.
  void AddMove(const MatrixBatch* from, const MatrixBatch& to,
               const Buffers& buffers);
  void AddFolded(const PlacedOperands& operands, Product product);
  void Append(Product product, const Buffers& buffers);

  Store& store_;
  DeviceHeap& heap_;
  std::shared_ptr<Work> work_;
  std::unique_ptr<Job> job_;
  // The tensors of messages that have been pinned, by their address there.
  absl::flat_hash_map<const char*, std::byte*> pinned_;
  // For each product, the length of the longest chain of those that it waits
  // for.
  absl::InlinedVector<int, 1> levels_;
  // The level from which each buffer that the job writes is ready.
  absl::flat_hash_map<const std::byte*, int> ready_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_JOB_BUILDER_H_
