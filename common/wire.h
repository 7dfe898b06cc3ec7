#ifndef REMUL_COMMON_WIRE_H_
#define REMUL_COMMON_WIRE_H_

// Converts between the protocol's messages and the types of common/.

#include "absl/status/statusor.h"
#include "common/layout.h"
#include "remul/dtype.h"
#include "remul/v1/tensor.pb.h"

namespace remul {

inline v1::DataType ToWire(DType dtype) {
  return static_cast<v1::DataType>(dtype);
}

// `field` starts the message of an error.
absl::StatusOr<DType> FromWire(v1::DataType type, const char* field);

// Leaves strides out where the layout is packed.
void ToWire(const Layout& layout, v1::Layout& message);

// An error's message starts with the name of the field at fault.
absl::StatusOr<Layout> FromWire(const v1::Layout& message);

}  // namespace remul

#endif  // REMUL_COMMON_WIRE_H_
