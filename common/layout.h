#ifndef REMUL_COMMON_LAYOUT_H_
#define REMUL_COMMON_LAYOUT_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "remul/dtype.h"

namespace remul {

inline constexpr int kMaxRank = 8;

// Sizes or strides, outermost first.
using Dims = absl::InlinedVector<int64_t, 4>;

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// "[2, 3]".
std::string DimsToString(std::span<const int64_t> dims);

// The shape that `a` and `b` broadcast to by NumPy's rules.
absl::StatusOr<Dims> BroadcastShapes(std::span<const int64_t> a,
                                     std::span<const int64_t> b);

// Where a tensor's elements lie in a source. Sizes are checked here, once: no
// count of its elements or bytes exceeds 2^60, so code that holds a Layout
// needs no overflow checks of its own.
class Layout {
 public:
  // Strides and offset count elements; no strides means packed row-major. An
  // error's message starts with the name of the field at fault.
  static absl::StatusOr<Layout> Create(DType dtype,
                                       std::span<const int64_t> shape,
                                       std::span<const int64_t> strides = {},
                                       int64_t offset = 0);

  DType dtype() const { return dtype_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  const Dims& shape() const { return shape_; }
  // One for each axis.
  const Dims& strides() const { return strides_; }
  int64_t offset() const { return offset_; }

  int64_t elements() const { return elements_; }
  // Bytes that the elements would take if packed.
  int64_t bytes() const { return elements_ * SizeOf(dtype_); }
  // The index after the last element's in the source, or 0 if there is none.
  int64_t end() const { return end_; }

  // True if the elements follow one another in row-major order.
  bool IsPacked() const;
  // True if each axis steps over all the finer ones, so that no element lies in
  // the layout twice.
  bool IsWritable() const;

  // With the last two axes swapped. Requires two axes or more.
  Layout Transposed() const;
  // Repeated to `shape` by NumPy's rules.
  absl::StatusOr<Layout> BroadcastTo(std::span<const int64_t> shape) const;

  // "f32[2, 3]", then strides and offset where they are not the defaults.
  std::string ToString() const;

  bool operator==(const Layout&) const = default;

 private:
  Layout() = default;

  DType dtype_ = DType::kF32;
  Dims shape_;
  Dims strides_;
  int64_t offset_ = 0;
  int64_t elements_ = 0;
  int64_t end_ = 0;
};

}  // namespace remul

#endif  // REMUL_COMMON_LAYOUT_H_
