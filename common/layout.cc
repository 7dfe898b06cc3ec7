#include "common/layout.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace remul {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 60;

// Sets `result` to a * b + c and tells whether that is at most `limit`.
bool MultiplyAdd(int64_t a, int64_t b, int64_t c, int64_t limit,
                 int64_t& result) {
  return !__builtin_mul_overflow(a, b, &result) &&
         !__builtin_add_overflow(result, c, &result) && result <= limit;
}

absl::Status CheckNotNegative(const char* field,
                              std::span<const int64_t> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] < 0) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s[%d] is %d; it must be zero or more", field, i, values[i]));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string DimsToString(std::span<const int64_t> dims) {
  return absl::StrCat("[", absl::StrJoin(dims, ", "), "]");
}

absl::StatusOr<Dims> BroadcastShapes(std::span<const int64_t> a,
                                     std::span<const int64_t> b) {
  Dims shape(std::max(a.size(), b.size()));
  for (size_t i = 1; i <= shape.size(); ++i) {
    const int64_t x = i <= a.size() ? a[a.size() - i] : 1;
    const int64_t y = i <= b.size() ? b[b.size() - i] : 1;
    if (x != y && x != 1 && y != 1) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "%s and %s do not broadcast; sizes must be equal or 1",
          DimsToString(a), DimsToString(b)));
    }
    shape[shape.size() - i] = x == 1 ? y : x;
  }
  return shape;
}

absl::StatusOr<Layout> Layout::Create(DType dtype,
                                      std::span<const int64_t> shape,
                                      std::span<const int64_t> strides,
                                      int64_t offset) {
  if (SizeOf(dtype) == 0) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "data_type is %d, which is no known type", static_cast<int>(dtype)));
  }
  if (shape.size() > kMaxRank) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "shape has %d axes but the limit is %d", shape.size(), kMaxRank));
  }
  if (!strides.empty() && strides.size() != shape.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("strides has %d entries but the shape %s has %d; give "
                        "one for each axis, or none",
                        strides.size(), DimsToString(shape), shape.size()));
  }
  if (auto status = CheckNotNegative("shape", shape); !status.ok())
    return status;
  if (auto status = CheckNotNegative("strides", strides); !status.ok())
    return status;
  const int64_t limit = kMaxBytes / SizeOf(dtype);
  if (offset < 0 || offset >= limit) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "offset is %d; it must be zero or more, and below 2^60 bytes", offset));
  }

  Layout layout;
  layout.dtype_ = dtype;
  layout.shape_.assign(shape.begin(), shape.end());
  layout.strides_.resize(shape.size());
  layout.offset_ = offset;
  // Empty axes count as 1, so that a product of any of the sizes is safe.
  int64_t count = 1;
  int64_t end = offset + 1;
  bool empty = false;
  for (size_t i = shape.size(); i-- > 0;) {
    const int64_t size = std::max<int64_t>(shape[i], 1);
    // An axis of one element is never stepped along, so its stride is moot.
    const int64_t stride = strides.empty() || size == 1 ? count : strides[i];
    if (!MultiplyAdd(count, size, 0, limit, count)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "shape is %s, which is more than 2^60 bytes", DimsToString(shape)));
    }
    if (!MultiplyAdd(stride, size - 1, end, limit, end)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "strides %s and offset %d reach past 2^60 bytes with the shape %s",
          DimsToString(strides), offset, DimsToString(shape)));
    }
    layout.strides_[i] = stride;
    empty |= shape[i] == 0;
  }
  layout.elements_ = empty ? 0 : count;
  layout.end_ = empty ? 0 : end;
  return layout;
}

bool Layout::IsPacked() const {
  int64_t count = 1;
  for (int i = rank(); i-- > 0;) {
    if (shape_[i] > 1 && strides_[i] != count) return elements_ == 0;
    count *= shape_[i];
  }
  return true;
}

bool Layout::IsWritable() const {
  if (IsPacked()) return true;
  absl::InlinedVector<std::pair<int64_t, int64_t>, kMaxRank> axes;
  for (int i = 0; i < rank(); ++i) {
    if (shape_[i] > 1) axes.emplace_back(strides_[i], shape_[i]);
  }
  std::sort(axes.begin(), axes.end());
  int64_t reach = 1;
  for (const auto& [stride, size] : axes) {
    if (stride < reach) return false;
    reach += stride * (size - 1);
  }
  return true;
}

Layout Layout::Transposed() const {
  Layout layout = *this;
  std::swap(layout.shape_[rank() - 1], layout.shape_[rank() - 2]);
  std::swap(layout.strides_[rank() - 1], layout.strides_[rank() - 2]);
  return layout;
}

absl::StatusOr<Layout> Layout::BroadcastTo(
    std::span<const int64_t> shape) const {
  bool fits = shape.size() >= shape_.size();
  Dims strides(shape.size(), 0);
  for (size_t i = 1; fits && i <= shape_.size(); ++i) {
    const int64_t size = shape_[shape_.size() - i];
    fits = size == 1 || size == shape[shape.size() - i];
    if (size != 1) strides[shape.size() - i] = strides_[shape_.size() - i];
  }
  if (!fits) {
    return absl::InvalidArgumentError(
        absl::StrFormat("shape is %s, which does not broadcast to %s",
                        DimsToString(shape_), DimsToString(shape)));
  }
  return Create(dtype_, shape, strides, offset_);
}

std::string Layout::ToString() const {
  std::string text = absl::StrCat(DTypeName(dtype_), DimsToString(shape_));
  if (!IsPacked())
    absl::StrAppend(&text, " with strides ", DimsToString(strides_));
  if (offset_ != 0) absl::StrAppend(&text, " at offset ", offset_);
  return text;
}

}  // namespace remul
