#ifndef REMUL_SERVER_BACKEND_OPERATIONS_H_
#define REMUL_SERVER_BACKEND_OPERATIONS_H_

// The arguments of the work that a Device queues.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "server/core/gemm_types.h"
#include "server/core/matrix_batch.h"

namespace remul::server {

// `height` rows of `width` bytes. Pitches are from `width` to 2^31 - 1, unless
// there is one row.
struct PitchedCopy {
  const std::byte* from;
  std::byte* to;
  int64_t width;
  int64_t height;
  int64_t from_pitch;
  int64_t to_pitch;
};

// Runs of `width` bytes along three axes, for each of several arrays. It
// transposes if the two sides are contiguous along different axes.
struct StridedCopy {
  static constexpr int kMaxParts = 128;

  struct Axis {
    int64_t size = 1;
    // Strides in bytes.
    int64_t from = 0;
    int64_t to = 0;
  };
  struct Part {
    // Null writes zeros.
    const std::byte* from;
    std::byte* to;
    // Its size along axes[0].
    int64_t count;
  };

  int64_t width;
  // Outermost first. The size of axes[0] is the largest count of a part.
  std::array<Axis, 3> axes;
  std::span<const Part> parts;
};

// d = activation(alpha * row_scale * col_scale * sums + beta * c + bias),
// element by element, from left to right and rounded once. An operand with null
// data is left out. All have d's sizes, any strides and no stack.
//
// `sums` has an accumulator's type, and the scales are f32, or f64 if d is.
// `bias` is f32 or of d's type. `c` is of d's type and may be d; or else it is
// fp8, d is f16, beta is 1 and there is nothing more. It computes in f64 if d
// is i8, in f32 if d is otherwise narrower, and else in d's type, which is not
// i32 or i64. A beta of 1 multiplies nothing, and nor does such an alpha.
struct Combination {
  MatrixBatch sums;
  MatrixBatch c;
  MatrixBatch d;
  MatrixBatch bias;
  MatrixBatch row_scale;
  MatrixBatch col_scale;
  Scalar alpha;
  Scalar beta;
  Activation activation = Activation::kNone;
};

// The best elements so far of each row of a batch of matrices, in device
// memory. They are in a row's first list. Any others let several workers scan
// the row at once, and hold nothing from one Selection to the next.
// Better means larger, with NaN largest and -0 equal to 0, and among equals the
// lower index.
struct Shortlists {
  // For a value and its index, in any form that the device likes.
  static constexpr int64_t kEntryBytes = 16;
  static constexpr int kMostEntries = 1024;

  int64_t row_bytes() const { return kEntryBytes * k * lists; }

  // The first row's lists, aligned to kEntryBytes. The next row's follow them.
  std::byte* data;
  // Rows from one matrix to the next.
  int64_t batch_rows;
  // Entries in a list, and lists in a row.
  int k;
  int lists;
};

// Enters `scores` in the shortlists of their rows. They are f16, bf16, f32,
// f64, i8 or i32, with any strides, and may be in pinned memory.
struct Selection {
  MatrixBatch scores;
  // The index of their first column. With 0 the lists hold anything, and start
  // anew. A row's columns come in order.
  int64_t first_index;
  Shortlists lists;
};

// Writes out each row's best k, best first. The row has had k scores or more.
// `values` has the scores' type and their very bits; `indices` is i64.
struct Ranking {
  Shortlists lists;
  MatrixBatch values;
  MatrixBatch indices;
};

// Devices multiply such matrices by code of their own, since a library spends
// far more on each than its arithmetic.
inline constexpr int64_t kTinySide = 32;
constexpr bool AreTiny(DType input, int64_t m, int64_t n, int64_t k) {
  return SizeOf(input) > 1 && m <= kTinySide && n <= kTinySide &&
         k <= kTinySide;
}

// On a long batch of larger ones than these, a GPU's library catches up.
constexpr bool AreVeryTiny(DType input, int64_t m, int64_t n, int64_t k) {
  constexpr int64_t kMostElements = 350;
  return AreTiny(input, m, n, k) && m * k <= kMostElements &&
         k * n <= kMostElements && m * n <= kMostElements;
}

// Many of cuBLASLt's kernels take no more.
inline constexpr int64_t kLargestBatch = 65535;

// Everything that decides a product's algorithms. Sizes are from 1 to 2^31 - 1.
// The batch is at most kLargestBatch, unless the matrices are very tiny and
// have no bias or activation.
//
// d has the accumulator's type, or that of 16-bit operands, or is f16 or bf16
// for fp8 ones. DeviceTraits has further rules.
struct GemmShape {
  struct Matrix {
    bool operator==(const Matrix&) const = default;

    bool column_major;
    // Elements between rows, or between columns if column-major.
    int64_t leading;
    int64_t batch_stride;
    // Only for a complex operand that is column-major.
    bool conjugate = false;
  };

  bool operator==(const GemmShape&) const = default;

  template <typename H>
  friend H AbslHashValue(H hash, const GemmShape& shape) {
    return H::combine(std::move(hash), shape.types.a, shape.types.d,
                      shape.batch, shape.m, shape.n, shape.k, shape.a.leading,
                      shape.b.leading, shape.d.leading);
  }

  GemmTypes types;
  int64_t batch;
  int64_t m;
  int64_t n;
  int64_t k;
  Matrix a;
  Matrix b;
  // Row-major.
  Matrix d;
  // f32 and c64 operands may be cut to TF32.
  bool tf32 = false;
  // Its algorithms must not depend on the leading dimensions and batch strides.
  bool deterministic = false;
  // Only with DeviceTraits::fuses, for real floats, and not for SiLU.
  bool bias = false;
  Activation activation = Activation::kNone;
  // The most that an algorithm may use, up to DeviceTraits::workspace_bytes.
  int64_t workspace_bytes = 0;
  // What the addresses of a, b and d are multiples of: a power of two, from the
  // size of an element of a to 16.
  int64_t alignment = 16;
  // Above 0, d is not the result but m Shortlists of one entry, which get the
  // best of each row's first so many columns. Only where CanSelect.
  int64_t selected_cols = 0;
};

inline constexpr int kMostSelectingDepth = 256;

// Whether a device with DeviceTraits::selects takes `shape` with selected_cols.
inline bool CanSelect(const GemmShape& shape) {
  const int64_t sizes = shape.k | shape.a.leading | shape.b.leading |
                        (shape.b.column_major ? 0 : shape.n);
  return SizeOf(shape.types.a) == 2 && shape.batch == 1 &&
         shape.k <= kMostSelectingDepth && !shape.a.column_major &&
         shape.alignment == 16 && sizes % 8 == 0 &&
         shape.activation == Activation::kNone;
}

// d = activation(alpha * a @ b + beta * d + bias). alpha is not 0; with
// beta = 0, d is not read. beta is 0 unless d has the accumulator's type,
// because cuBLASLt may round a product to d's type before it adds to it. For
// i8, alpha is 1, beta is 0 or 1, and the result is exact.
struct GemmArgs {
  const std::byte* a;
  const std::byte* b;
  std::byte* d;
  Scalar alpha;
  Scalar beta;
  // n packed elements of d's type, aligned and on the device, for all the
  // batch.
  const std::byte* bias = nullptr;
  // Below GemmPlan::algorithms().
  int algorithm = 0;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_OPERATIONS_H_
