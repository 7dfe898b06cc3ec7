#ifndef REMUL_SERVER_CORE_MATRIX_BATCH_H_
#define REMUL_SERVER_CORE_MATRIX_BATCH_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "remul/dtype.h"

namespace remul::server {

// The axes of a MatrixBatch.
inline constexpr int kBatch = 0;
inline constexpr int kRows = 1;
inline constexpr int kCols = 2;

// Where memory is, as seen from the device that runs a job.
enum class Space : uint8_t {
  kDevice,
  // Pinned, so that the device's kernels can reach it too.
  kHost,
  // On another device, and reachable by flat copies alone.
  kPeer,
};

struct Range {
  int64_t end() const { return begin + size; }
  bool operator==(const Range&) const = default;

  int64_t begin = 0;
  int64_t size = 0;
};

// How many elements past the end of an axis a padded product may touch.
struct Margin {
  bool operator==(const Margin&) const = default;

  // These exist, and hold anything.
  int64_t readable = 0;
  // These are padding: zero in an input, and free to write in an output.
  int64_t zero = 0;
};

// Separate arrays of equal strides that act as one, joined along `axis`.
struct Stack {
  struct Part {
    // Bytes from the first array's address to this one's.
    int64_t shift;
    // Where it lies along `axis`.
    Range range;
  };

  int axis = kRows;
  std::vector<Part> parts;
};

// A batch of matrices in memory, borrowed. Strides count elements.
struct MatrixBatch {
  // One matrix on the device, whose rows are `pitch` elements apart.
  static MatrixBatch Rows(std::byte* data, DType dtype, int64_t rows,
                          int64_t cols, int64_t pitch) {
    return {.data = data,
            .dtype = dtype,
            .size = {1, rows, cols},
            .stride = {0, pitch, 1}};
  }

  int64_t elements() const { return size[kBatch] * size[kRows] * size[kCols]; }

  // The part of it within `range` along `axis`.
  MatrixBatch Slice(int axis, Range range) const {
    MatrixBatch part = *this;
    part.size[axis] = range.size;
    if (stack != nullptr && axis == stack->axis) {
      part.stack_begin += range.begin;
    } else {
      part.data += range.begin * stride[axis] * SizeOf(dtype);
    }
    return part;
  }
  MatrixBatch Slice(Range batch, Range rows, Range cols) const {
    return Slice(kBatch, batch).Slice(kRows, rows).Slice(kCols, cols);
  }

  bool operator==(const MatrixBatch&) const = default;

  std::byte* data = nullptr;
  DType dtype = DType::kF32;
  Space space = Space::kDevice;
  // A product takes the conjugates of its elements.
  bool conjugate = false;
  std::array<int64_t, 3> size = {1, 1, 1};
  std::array<int64_t, 3> stride = {};
  // Of the matrices as they were before any slicing.
  std::array<Margin, 3> margin = {};
  // If set, `data` lies in the stack's first array, and this starts at
  // index `stack_begin` of the stack's axis.
  const Stack* stack = nullptr;
  int64_t stack_begin = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_CORE_MATRIX_BATCH_H_
