#ifndef REMUL_GEOMETRY_H_
#define REMUL_GEOMETRY_H_

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "remul/dtype.h"

namespace remul {

// Sizes or strides, outermost first.
using Dims = absl::InlinedVector<int64_t, 4>;

// One end of a slice. As in Python, a negative one counts from the axis's end,
// one out of range is clamped, and `{}` goes as far as the axis does.
using Bound = std::optional<int64_t>;

// A tensor's type and shape, and where its elements lie: element (i, j, ...) is
// `offset + i * strides[0] + j * strides[1] + ...` elements from the origin.
//
// A mistake, such as a negative size or an axis that does not exist, gives an
// empty geometry whose status() says why. Whatever is derived from it keeps
// that status, and the call that uses it returns it.
class Geometry {
 public:
  // Strides may be zero or negative. None means packed in row-major order.
  Geometry(DType dtype, Dims shape, const Dims& strides = {});

  const absl::Status& status() const { return status_; }
  DType dtype() const { return dtype_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  const Dims& shape() const { return shape_; }
  // One for each axis.
  const Dims& strides() const { return strides_; }
  int64_t offset() const { return offset_; }
  int64_t elements() const;
  // Bytes that the elements would take if packed.
  int64_t bytes() const { return elements() * SizeOf(dtype_); }

  // With the last two axes swapped; unchanged if there are fewer.
  Geometry Transposed() const;
  // As numpy.transpose: axis i of the result is axis `axes[i]` of this one.
  Geometry Permuted(const Dims& axes) const;
  // The same elements in row-major order, as `shape`, of which one size may be
  // -1 for whatever is left. A mistake where that would take a copy.
  Geometry Reshaped(const Dims& shape) const;
  // Python's `begin:end:step` along `axis`, where -1 is the last axis.
  Geometry Slice(int axis, Bound begin, Bound end, int64_t step = 1) const;
  // With a new axis of size 1, whose index is `axis`, from 0 to rank().
  Geometry Expanded(int axis) const;

  bool operator==(const Geometry&) const = default;

 private:
  // Empties this geometry, and keeps its first mistake.
  void Fail(const absl::Status& status);

  absl::Status status_;
  DType dtype_;
  Dims shape_;
  Dims strides_;
  int64_t offset_ = 0;
};

}  // namespace remul

#endif  // REMUL_GEOMETRY_H_
