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
#include "server/store/store.h"

namespace remul::server {

// What a layout is laid over: the first of these that is set.
struct Source {
  std::shared_ptr<StoredTensor> tensor;
  // Pinned.
  std::shared_ptr<std::byte> host;
  // A message's, which the builder copies.
  std::string_view bytes;
};

// A layout that has been checked against its source.
struct View {
  Layout layout;
  Source source;
};

// Counts a request against the queue's budget, with `message_bytes` of tensors
// in it and its response.
absl::StatusOr<Budget::Reservation> ReserveQueued(Store& store, Tenant tenant,
                                                  int64_t ops,
                                                  int64_t message_bytes);

// Lowers checked ops to a job for one device, and takes the memory that they
// need. Nothing is written until the job runs. After an error, drop the
// builder.
class JobBuilder {
 public:
  JobBuilder(Store& store, int device, const Caller& caller);

  DeviceHeap& heap() const { return heap_; }

  // Counts the job by ReserveQueued. Call it first.
  absl::Status Reserve(int64_t ops, int64_t message_bytes);

  // Zeroes the padding of a tensor on this device, from `first_row` on. Due
  // after the last write to it, since a padded product leaves anything there.
  void ClearPadding(const StoredTensor& tensor, int64_t first_row = 0);

  // A destination is host memory, or whole rows of a tensor that is being made.
  absl::Status AddGemm(const GemmDesc& desc, const Source& a, const Source& b,
                       const Source& c, const View& d);
  absl::Status AddCopy(const View& from, const View& to);

  std::unique_ptr<Job> Build() && {
    work_.reset();
    return std::move(job_);
  }

 private:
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
  void AddMove(const Block* from, const Block& to);

  Store& store_;
  DeviceHeap& heap_;
  std::shared_ptr<Work> work_;
  std::unique_ptr<Job> job_;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_JOB_JOB_BUILDER_H_
