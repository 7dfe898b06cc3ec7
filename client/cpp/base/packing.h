#ifndef REMUL_CLIENT_CPP_BASE_PACKING_H_
#define REMUL_CLIENT_CPP_BASE_PACKING_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "remul/geometry.h"

namespace remul::internal {

// The dense form in which a strided host array travels, and the copies to and
// from it. `host` always points at element (0, 0, ...).
class Packing {
 public:
  // Every element, in row-major order.
  static Packing RowMajor(const Geometry& host);
  // The cheapest form: column-major matrices stay so, and a broadcast axis
  // travels once.
  static Packing Natural(const Geometry& host);

  int64_t bytes() const { return bytes_; }
  int64_t element_bytes() const { return element_bytes_; }
  // The dense form's own shape, in which it is row-major.
  const Dims& shape() const { return shape_; }
  // The host array's axes as strides over the dense form, in elements.
  const Dims& strides() const { return strides_; }
  // True if the host array already is its dense form.
  bool contiguous() const { return contiguous_; }

  // That of a box within the dense form, and the bytes from `host` to its first
  // element. Nothing unless it is such a box, and is not empty.
  std::optional<std::pair<Packing, int64_t>> Box(
      std::span<const int64_t> start, std::span<const int64_t> shape) const;

  // Copy the whole array, with several threads if it is large.
  void Pack(const std::byte* host, std::byte* dense) const;
  void Unpack(const std::byte* dense, std::byte* host) const;

  // Copy bytes [begin, end) of the dense form, whole elements, to or from the
  // start of `chunk`.
  void PackRange(const std::byte* host, int64_t begin, int64_t end,
                 std::byte* chunk) const {
    CopyRange(/*packing=*/true, host, chunk, begin, end);
  }
  void UnpackRange(const std::byte* chunk, int64_t begin, int64_t end,
                   std::byte* host) const {
    CopyRange(/*packing=*/false, chunk, host, begin, end);
  }

 private:
  Packing(const Geometry& host, bool natural);

  // Copies bytes [begin, end) of the dense form: from the host array to a chunk
  // if `packing`, and else the other way.
  void CopyRange(bool packing, const std::byte* from, std::byte* to,
                 int64_t begin, int64_t end) const;

  int64_t element_bytes_;
  int64_t bytes_;
  bool contiguous_ = true;
  Dims shape_;
  Dims strides_;
  Dims host_strides_;  // In bytes, for the axes of `shape_`.
};

// True if `strides` lay out `shape` in row-major order without gaps.
bool IsPacked(const Dims& shape, std::span<const int64_t> strides);
// The first axis that is stepped along with a negative stride, or -1.
int BackwardAxis(const Geometry& geometry);

// The addresses from an array's lowest byte to just after its highest.
struct Extent {
  // `data` points at element (0, 0, ...).
  Extent(const std::byte* data, const Geometry& geometry);

  bool Meets(const Extent& other) const {
    return begin < other.end && other.begin < end;
  }

  uintptr_t begin = 0;
  uintptr_t end = 0;
};

}  // namespace remul::internal

#endif  // REMUL_CLIENT_CPP_BASE_PACKING_H_
