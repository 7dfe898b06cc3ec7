#include "remul/geometry.h"

#include <algorithm>
#include <bitset>
#include <cstdlib>
#include <limits>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/layout.h"

namespace remul {

Geometry::Geometry(DType dtype, Dims shape, const Dims& strides)
    : dtype_(dtype), shape_(std::move(shape)) {
  Dims lengths = strides;
  for (int64_t& length : lengths)
    length = std::abs(std::max(length, -std::numeric_limits<int64_t>::max()));
  const absl::StatusOr<Layout> layout = Layout::Create(dtype, shape_, lengths);
  if (!layout.ok()) {
    Fail(layout.status());
    return;
  }
  // The layout has made strides where none were given, and tamed those of axes
  // that are never stepped along.
  strides_ = layout->strides();
  for (size_t i = 0; i < strides.size(); ++i) {
    if (strides[i] < 0 && shape_[i] > 1) strides_[i] = strides[i];
  }
}

int64_t Geometry::elements() const {
  int64_t count = 1;
  for (const int64_t size : shape_) count *= size;
  return count;
}

Geometry Geometry::Transposed() const {
  Geometry result = *this;
  if (rank() >= 2) {
    std::swap(result.shape_[rank() - 1], result.shape_[rank() - 2]);
    std::swap(result.strides_[rank() - 1], result.strides_[rank() - 2]);
  }
  return result;
}

Geometry Geometry::Permuted(const Dims& axes) const {
  Geometry result = *this;
  bool valid = axes.size() == shape_.size();
  std::bitset<kMaxRank> used;
  for (int i = 0; valid && i < rank(); ++i) {
    const int64_t axis = axes[i] < 0 ? axes[i] + rank() : axes[i];
    valid = axis >= 0 && axis < rank() && !used[axis];
    if (!valid) break;
    used[axis] = true;
    result.shape_[i] = shape_[axis];
    result.strides_[i] = strides_[axis];
  }
  if (!valid) {
    result.Fail(absl::InvalidArgumentError(absl::StrFormat(
        "cannot permute the shape %s by %s; give each of its axes once",
        DimsToString(shape_), DimsToString(axes))));
  }
  return result;
}

Geometry Geometry::Reshaped(const Dims& shape) const {
  const auto refuse = [&](absl::string_view why) {
    Geometry failed = *this;
    failed.Fail(absl::InvalidArgumentError(absl::StrFormat(
        "cannot reshape %s with strides %s to %s; %s", DimsToString(shape_),
        DimsToString(strides_), DimsToString(shape), why)));
    return failed;
  };
  if (!status_.ok()) return *this;
  Dims sizes = shape;
  if (const auto open = std::find(sizes.begin(), sizes.end(), -1);
      open != sizes.end()) {
    *open = 1;
    const int64_t others = Geometry(dtype_, sizes).elements();
    *open = others > 0 ? elements() / others : 0;
  }
  Geometry result(dtype_, sizes);
  if (!result.status_.ok()) return refuse(result.status_.message());
  if (result.elements() != elements())
    return refuse("the number of elements must stay the same");
  if (elements() == 0) return result;
  result.offset_ = offset_;
  // From the innermost, each new axis takes its share of a run of `left`
  // elements that are `stride` apart. Old axes join the run as it needs them.
  int64_t left = 1;
  int64_t stride = 1;
  for (int old = rank(), i = result.rank(); i-- > 0;) {
    if (sizes[i] == 1) continue;
    while (left % sizes[i] != 0) {
      if (shape_[--old] == 1) continue;
      if (left == 1) stride = strides_[old];
      if (strides_[old] != stride * left) return refuse("that needs a copy");
      left *= shape_[old];
    }
    result.strides_[i] = stride;
    stride *= sizes[i];
    left /= sizes[i];
  }
  return result;
}

Geometry Geometry::Slice(int axis, Bound begin, Bound end, int64_t step) const {
  Geometry result = *this;
  if (axis < -rank() || axis >= rank() || step == 0) {
    result.Fail(absl::InvalidArgumentError(
        absl::StrFormat("cannot slice axis %d of the shape %s with step %d; "
                        "the axis must exist and the step must not be 0",
                        axis, DimsToString(shape_), step)));
    return result;
  }
  if (axis < 0) axis += rank();
  const int64_t size = shape_[axis];
  const bool forward = step > 0;
  const int64_t low = forward ? 0 : -1;
  const int64_t high = low + size;
  const auto place = [&](Bound bound, int64_t absent) {
    return bound ? std::clamp(*bound < 0 ? *bound + size : *bound, low, high)
                 : absent;
  };
  const int64_t first = place(begin, forward ? low : high);
  const int64_t distance = place(end, forward ? high : low) - first;
  int64_t count = 0;
  if (forward ? distance > 0 : distance < 0)
    count = (distance + (forward ? -1 : 1)) / step + 1;
  result.shape_[axis] = count;
  if (count > 0) result.offset_ += first * strides_[axis];
  if (count > 1) result.strides_[axis] *= step;
  return result;
}

Geometry Geometry::Expanded(int axis) const {
  Geometry result = *this;
  if (axis < 0 || axis > rank() || rank() == kMaxRank) {
    result.Fail(absl::InvalidArgumentError(absl::StrFormat(
        "cannot add an axis %d to the shape %s; it must be from 0 to %d, and "
        "the limit is %d axes",
        axis, DimsToString(shape_), rank(), kMaxRank)));
    return result;
  }
  result.shape_.insert(result.shape_.begin() + axis, 1);
  result.strides_.insert(result.strides_.begin() + axis, 0);
  return result;
}

void Geometry::Fail(const absl::Status& status) {
  status_.Update(status);
  shape_ = {0};
  strides_ = {1};
  offset_ = 0;
}

}  // namespace remul
