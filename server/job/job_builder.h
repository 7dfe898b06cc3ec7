#ifndef REMUL_SERVER_JOB_JOB_BUILDER_H_
#define REMUL_SERVER_JOB_JOB_BUILDER_H_

#include <cstddef>
#include <memory>
#include <span>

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

// A checked call of a program. It borrows what its spans refer to.
struct ProgramTask {
  std::shared_ptr<const Program> program;
  // Those of Program::stored, and then either those of Program::packed or, as
  // in BoundProgram, the constants that each run packs.
  std::span<const std::shared_ptr<StoredTensor>> tensors;
  std::vector<View> unpacked;
  // As in ProgramCall. An output that is not wanted is empty.
  absl::InlinedVector<View, 2> inputs;
  std::span<const std::optional<View>> outputs;
  std::span<const int32_t> lengths;
  BatchSize size;
  int op = 0;
  // The request's products that it stands for.
  std::vector<OutputId> products;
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
  // Ops that read `stand_in` read `source` instead.
  void Substitute(const StoredTensor& stand_in, Source source) {
    substitutes_[&stand_in] = std::move(source);
  }
  // Zeroes the padding of a tensor on this device, from `first_row` on. Due
  // after the last write to it, since a padded product leaves anything there.
  void ClearPadding(const StoredTensor& tensor, int64_t first_row = 0);

  // Each kind of op is lowered in lower_KIND.cc. A destination is host memory,
  // or a box within a tensor that is being made.
  absl::Status AddCopy(const View& from, const View& to);
  absl::Status AddGemm(OutputId output, const GemmTask& task, const View& d);
  // What is left of a product once its plain `sums` are there.
  absl::Status AddFinish(const GemmTask& task, const View& sums, const View& d);
  absl::Status AddTopK(const View& from, const TopKViews& to);
  // The same of a product that reads a and b, which then never exists whole.
  absl::Status AddTopK(OutputId output, const GemmTask& task,
                       const TopKViews& to);

  absl::Status AddProgram(const ProgramTask& task);
  // Gives `tensor` memory, and fills it with some of a program's `constants`.
  absl::Status AddPacking(const Program::Packed& packed,
                          std::span<const View> constants,
                          const std::shared_ptr<StoredTensor>& tensor);

  // The shard is on this device.
  void AddSearch(std::shared_ptr<const IndexShard> shard,
                 std::shared_ptr<SearchCall> call);

  // replicas.cc. Keeps the job's own allocations from evicting the replica, if
  // any, of a tensor that it is to read.
  absl::Status HoldReplica(const std::shared_ptr<StoredTensor>& tensor);
  // Copies a tensor from its home to its replica on this device.
  void AddFill(const std::shared_ptr<Replica>& replica,
               const StoredTensor& tensor);

  std::unique_ptr<Job> Build() &&;

 private:
  // The starts of buffers on the device.
  using Buffers = std::span<const std::byte* const>;

  // `layout` is not empty, and outlives the result.
  absl::StatusOr<PlacedOperand> Place(const Layout& layout,
                                      const Source& source);
  absl::StatusOr<PlacedOperand> PlaceStored(
      const Layout& layout, const std::shared_ptr<StoredTensor>& tensor);
  absl::StatusOr<std::byte*> NewTemporary(int64_t bytes);
  // Adds an op, which runs after those that write its buffers.
  void Append(Op op, Buffers read, Buffers written);
  void Append(Op op, const PlacedOperands& operands);

  // replicas.cc. The tensor's memory on this device: its own, or a replica.
  absl::StatusOr<std::byte*> Localize(
      const std::shared_ptr<StoredTensor>& tensor);

  // lower_copy.cc. Does nothing if it is empty. `read` and `written` are the
  // buffers on the device that it lies in, or null.
  void AddMove(Copy copy, const std::byte* read, const std::byte* written);

  // lower_matmul.cc. Adds the inputs that `task` reads to `operands`.
  absl::Status PlaceInputs(const GemmTask& task, PlacedOperands& operands);
  // The same but for a and b.
  absl::Status PlaceTerms(const GemmTask& task, PlacedOperands& operands);
  // Requires that the product reads a and b.
  MatmulInputs InputsOf(const GemmTask& task, const FoldedOperands& folded);
  // Of a tensor that has been localized. Null unless it is complete.
  std::shared_ptr<const SplitSource> SplitsOf(
      const std::shared_ptr<StoredTensor>& tensor);

  // lower_top_k.cc. `to` outlives `operands`.
  absl::Status PlaceResults(const TopKViews& to, PlacedOperands& operands);

  Store& store_;
  DeviceHeap& heap_;
  std::shared_ptr<Work> work_;
  std::unique_ptr<Job> job_;
  // The tensors of messages that have been pinned, by their address there.
  absl::flat_hash_map<const char*, std::byte*> pinned_;
  absl::flat_hash_map<const StoredTensor*, Source> substitutes_;
  // The addresses of the work's replicas.
  absl::flat_hash_map<const StoredTensor*, std::byte*> replicated_;
  // For each op, the length of the longest chain of those that it waits
  // for.
  absl::InlinedVector<int, 1> levels_;
  // The level from which each buffer that the job writes is ready.
  absl::flat_hash_map<const std::byte*, int> ready_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_JOB_BUILDER_H_
