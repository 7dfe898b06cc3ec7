#include "common/wire.h"

#include <span>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace remul {
namespace {

std::span<const int64_t> AsSpan(
    const google::protobuf::RepeatedField<int64_t>& field) {
  return {field.data(), static_cast<size_t>(field.size())};
}

}  // namespace

absl::StatusOr<DType> FromWire(v1::DataType type, const char* field) {
  if (type == v1::DATA_TYPE_UNSPECIFIED || !v1::DataType_IsValid(type)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is %d, which is no known type; see remul.v1.DataType", field,
        type));
  }
  return static_cast<DType>(type);
}

void ToWire(const Layout& layout, v1::Layout& message) {
  message.set_data_type(ToWire(layout.dtype()));
  message.mutable_shape()->Assign(layout.shape().begin(), layout.shape().end());
  message.clear_strides();
  if (!layout.IsPacked())
    message.mutable_strides()->Add(layout.strides().begin(),
                                   layout.strides().end());
  message.set_offset(layout.offset());
}

absl::StatusOr<Layout> FromWire(const v1::Layout& message) {
  REMUL_ASSIGN_OR_RETURN(const DType dtype,
                         FromWire(message.data_type(), "data_type"));
  return Layout::Create(dtype, AsSpan(message.shape()),
                        AsSpan(message.strides()), message.offset());
}

}  // namespace remul
