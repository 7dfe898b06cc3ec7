#ifndef REMUL_VIEW_H_
#define REMUL_VIEW_H_

#include <complex>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "remul/dtype.h"
#include "remul/geometry.h"

namespace remul {

// Borrows a tensor in host memory. `data` points at element (0, 0, ...), and
// needs no alignment. Strides count elements and may be zero or negative; none
// means packed in row-major order. Use it as View or MutableView.
template <bool kMutable>
class BasicView {
  template <typename T>
  using Pointer = std::conditional_t<kMutable, T*, const T*>;

 public:
  BasicView(Pointer<void> data, DType dtype, Dims shape,
            const Dims& strides = {})
      : BasicView(data, Geometry(dtype, std::move(shape), strides)) {}
  BasicView(Pointer<float> data, Dims shape, const Dims& strides = {})
      : BasicView(data, DType::kF32, std::move(shape), strides) {}
  BasicView(Pointer<double> data, Dims shape, const Dims& strides = {})
      : BasicView(data, DType::kF64, std::move(shape), strides) {}
  BasicView(Pointer<std::complex<float>> data, Dims shape,
            const Dims& strides = {})
      : BasicView(data, DType::kC64, std::move(shape), strides) {}
  BasicView(Pointer<std::complex<double>> data, Dims shape,
            const Dims& strides = {})
      : BasicView(data, DType::kC128, std::move(shape), strides) {}
  BasicView(Pointer<int8_t> data, Dims shape, const Dims& strides = {})
      : BasicView(data, DType::kI8, std::move(shape), strides) {}
  BasicView(Pointer<int32_t> data, Dims shape, const Dims& strides = {})
      : BasicView(data, DType::kI32, std::move(shape), strides) {}
  BasicView(Pointer<int64_t> data, Dims shape, const Dims& strides = {})
      : BasicView(data, DType::kI64, std::move(shape), strides) {}

  // Spares checking one geometry again for each of many arrays. Element
  // (0, 0, ...) is `geometry.offset()` elements from `origin`.
  BasicView(Pointer<void> origin, Geometry geometry)
      : origin_(static_cast<Pointer<std::byte>>(origin)),
        geometry_(std::move(geometry)) {}

  // A MutableView is also a View.
  template <bool kOther, typename = std::enable_if_t<kOther && !kMutable>>
  BasicView(const BasicView<kOther>& other)  // NOLINT(*-explicit-constructor)
      : origin_(other.origin_), geometry_(other.geometry_) {}

  // The address of element (0, 0, ...). `T` is not checked against dtype().
  template <typename T = std::byte>
  Pointer<T> data() const {
    return reinterpret_cast<Pointer<T>>(origin_ +
                                        geometry_.offset() * SizeOf(dtype()));
  }
  const Geometry& geometry() const { return geometry_; }
  DType dtype() const { return geometry_.dtype(); }
  const Dims& shape() const { return geometry_.shape(); }
  const Dims& strides() const { return geometry_.strides(); }

  // Other views of the same memory; see Geometry.
  BasicView Transposed() const { return {origin_, geometry_.Transposed()}; }
  BasicView Permuted(const Dims& axes) const {
    return {origin_, geometry_.Permuted(axes)};
  }
  BasicView Reshaped(const Dims& shape) const {
    return {origin_, geometry_.Reshaped(shape)};
  }
  BasicView Slice(int axis, Bound begin, Bound end, int64_t step = 1) const {
    return {origin_, geometry_.Slice(axis, begin, end, step)};
  }
  BasicView Expanded(int axis) const {
    return {origin_, geometry_.Expanded(axis)};
  }

 private:
  friend class BasicView<!kMutable>;

  Pointer<std::byte> origin_;
  Geometry geometry_;
};

using View = BasicView<false>;
using MutableView = BasicView<true>;

}  // namespace remul

#endif  // REMUL_VIEW_H_
