#ifndef REMUL_SERVER_BACKEND_OPERATIONS_H_
#define REMUL_SERVER_BACKEND_OPERATIONS_H_

// The arguments of the work that a Device queues.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "server/core/block.h"
#include "server/core/gemm_types.h"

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

// Runs of `width` bytes along three axes, for each of several arrays.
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

// d = alpha * sums + beta * c, element by element and rounded once. `sums` has
// the accumulator's type and `c` has that of `d`, which it may be. An operand
// with null data is left out.
struct Combination {
  Block sums;
  Block c;
  Block d;
  double alpha;
  double beta;
};

// Everything that decides a product's algorithm. Sizes are from 1 to 2^31 - 1,
// and the batch is at most 32768.
struct GemmShape {
  struct Matrix {
    bool operator==(const Matrix&) const = default;

    bool column_major;
    // Elements between rows, or between columns if column-major.
    int64_t leading;
    int64_t batch_stride;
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
};

// d = alpha * a @ b + beta * d. alpha is not 0; with beta = 0, d is not read.
// beta is 0 unless d has the accumulator's type, because cuBLASLt may round a
// product to d's type before it adds to it.
struct GemmArgs {
  const std::byte* a;
  const std::byte* b;
  std::byte* d;
  double alpha;
  double beta;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_OPERATIONS_H_
