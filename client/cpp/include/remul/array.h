#ifndef REMUL_ARRAY_H_
#define REMUL_ARRAY_H_

#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "remul/view.h"

namespace remul {

// Owns a tensor in host memory, packed in row-major order. The memory never
// moves, and stays valid after the client that made it is gone.
class Array {
 public:
  // In private memory, with unspecified values. RESOURCE_EXHAUSTED if it is
  // larger than the machine's memory. See also Client::Empty.
  static absl::StatusOr<Array> Create(DType dtype, Dims shape);

  // Holds no elements: f32[0].
  Array();
  // Adopts `memory`, which must be large enough.
  Array(std::shared_ptr<void> memory, DType dtype, Dims shape)
      : Array(std::move(memory), Geometry(dtype, std::move(shape))) {}
  Array(Array&&) = default;
  Array& operator=(Array&&) noexcept = default;

  DType dtype() const { return view_.dtype(); }
  const Dims& shape() const { return view_.shape(); }
  int64_t elements() const { return view_.geometry().elements(); }
  int64_t bytes() const { return view_.geometry().bytes(); }

  // `T` is not checked against dtype().
  template <typename T = std::byte>
  T* data() {
    return view_.data<T>();
  }
  template <typename T = std::byte>
  const T* data() const {
    return view_.data<T>();
  }
  MutableView view() { return view_; }
  View view() const { return view_; }

 private:
  Array(std::shared_ptr<void> memory, Geometry packed)
      : memory_(std::move(memory)), view_(memory_.get(), std::move(packed)) {}

  std::shared_ptr<void> memory_;
  MutableView view_;
};

}  // namespace remul

#endif  // REMUL_ARRAY_H_
