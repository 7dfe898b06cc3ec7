#ifndef REMUL_REMOTE_TENSOR_H_
#define REMUL_REMOTE_TENSOR_H_

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "remul/array.h"
#include "remul/view.h"

namespace remul {

namespace internal {
struct StoredView;
}  // namespace internal

// The default timeout of every call.
inline constexpr absl::Duration kNoTimeout = absl::InfiniteDuration();

// A tensor on the server, or a view of one. Cheap to copy, and thread-safe.
//
// One that came from a name follows it: each use sees what the name holds then,
// even if that has another shape. Any other always has the same values, and is
// freed with its last copy or view, or with its client. Any client of the same
// server may multiply by it. The methods here that reach the server go through
// the client that made it, and are FAILED_PRECONDITION once that is gone.
class RemoteTensor {
 public:
  explicit RemoteTensor(std::shared_ptr<const internal::StoredView> view)
      : view_(std::move(view)) {}

  // Where a name is followed, these three are as of the last use.
  DType dtype() const;
  Dims shape() const;
  // 0 without a name.
  uint64_t generation() const;
  // Empty if it has none.
  const std::string& name() const;
  // True if the server read it from a file at start-up, so it cannot change.
  bool preloaded() const;

  // Views, which copy nothing; see Geometry. `step` must be positive.
  RemoteTensor Transposed() const;
  RemoteTensor Permuted(const Dims& axes) const;
  RemoteTensor Reshaped(const Dims& shape) const;
  RemoteTensor Slice(int axis, Bound begin, Bound end, int64_t step = 1) const;

  // The same view of the present values, whatever later becomes of the name.
  absl::StatusOr<RemoteTensor> Snapshot(
      absl::Duration timeout = kNoTimeout) const;

  // Fetches the values into private memory.
  absl::StatusOr<Array> Read(absl::Duration timeout = kNoTimeout) const;
  // Fetches them into `out`, which has the same type and shape.
  absl::Status ReadInto(const MutableView& out,
                        absl::Duration timeout = kNoTimeout) const;

  // Drops the name that it follows, or else frees its values now. That goes for
  // the whole tensor, also when called on a view.
  absl::Status Delete(absl::Duration timeout = kNoTimeout) const;

 private:
  friend class Operand;

  std::shared_ptr<const internal::StoredView> view_;
};

}  // namespace remul

#endif  // REMUL_REMOTE_TENSOR_H_
