#ifndef REMUL_SERVER_BACKEND_EMULATION_H_
#define REMUL_SERVER_BACKEND_EMULATION_H_

// What a device does for an f32 product on tensor cores, besides the products
// of f16, and the arithmetic of that for host and GPU code alike.
//
// A *line* is a row of a or a column of b. It is scaled by a power of two, so
// that its largest magnitude is in [2^14, 2^15). Each number x then becomes two
// *halves*: high = f16(x), and low = f16((x - high) * kLowScale).

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "server/backend/formula.h"
#include "server/core/matrix_batch.h"

namespace remul::server {

inline constexpr float kLowScale = 2048;

// The magnitudes in a line. Both fields start at 0 and only grow.
struct LineRange {
  enum Kind : uint8_t {
    // The halves keep 22 bits of each number.
    kHeld,
    // Some numbers are too small for that.
    kWide,
    kZero,
    kNotFinite,
  };

  REMUL_HOST_DEVICE void Include(float x) {
    const auto bits = static_cast<uint32_t>(ToBits(x)) & 0x7fffffffU;
    Include({bits, 0 - bits});
  }
  REMUL_HOST_DEVICE void Include(LineRange other) {
    if (other.largest > largest) largest = other.largest;
    if (other.minus_least > minus_least) minus_least = other.minus_least;
  }

  // The line is divided by 2 to this power.
  REMUL_HOST_DEVICE int exponent() const {
    return largest == 0 || largest >= kInfinity ? 0 : Log2(largest) - 14;
  }
  REMUL_HOST_DEVICE Kind kind() const {
    if (largest == 0) return kZero;
    if (largest >= kInfinity) return kNotFinite;
    // The least normal f16 is 2^-14.
    return Log2(0 - minus_least) - exponent() < -14 ? kWide : kHeld;
  }

  REMUL_HOST_DEVICE static int Log2(uint32_t bits) {
    return ilogbf(FromBits<float>(bits));
  }
  static constexpr uint32_t kInfinity = 0x7f800000U;

  // The bits of the largest, and the negated bits of the least but 0.
  uint32_t largest;
  uint32_t minus_least;
};

template <typename Half>
struct HalfPair {
  REMUL_HOST_DEVICE HalfPair(float x, int exponent)
      : high(static_cast<Half>(ldexpf(x, -exponent))),
        low(static_cast<Half>((ldexpf(x, -exponent) - Widen(high)) *
                              kLowScale)) {}

  Half high;
  Half low;
};

// Whether the scaled sum of two lines' halves may miss f32's bound. A number
// that is too small for its halves is off by 2^-20 at most in a product. That
// is an eighth of what each term may lose once the sum of magnitudes is 64.
REMUL_HOST_DEVICE inline bool NeedsF32(LineRange::Kind row, LineRange::Kind col,
                                       float sum) {
  if (row == LineRange::kNotFinite || col == LineRange::kNotFinite) return true;
  return (row == LineRange::kWide || col == LineRange::kWide) &&
         row != LineRange::kZero && col != LineRange::kZero && fabsf(sum) < 64;
}

// The ranges of a batch of matrices' lines, in device memory.
struct LineRanges {
  REMUL_HOST_DEVICE LineRange& Of(int64_t matrix, int64_t line) const {
    return data[line * batch + (batch == 1 ? 0 : matrix)];
  }

  LineRange* data;
  // 1 serves every matrix.
  int64_t batch;
};

// Finds the range of each row of `lines`, and writes its halves.
struct Splitting {
  // Rows of halves are filled with zeros up to a multiple of this.
  static constexpr int kDepthMultiple = 64;

  // f32, in device memory, with any strides.
  MatrixBatch lines;
  LineRanges ranges;
  // The first row of each kind of half. All rows are aligned to 16 bytes.
  std::byte* high;
  std::byte* low;
  // In halves.
  int64_t pitch;
  int64_t batch_stride;
};

// d = activation(alpha * p + beta * d + bias), where p is `sums` with the
// scaling undone. Where that NeedsF32, p is summed anew in f32.
struct Unscaling {
  // As Splitting::lines: the rows of a, and the columns of b.
  MatrixBatch a_lines;
  MatrixBatch b_lines;
  LineRanges a_ranges;
  LineRanges b_ranges;
  // Both are f32, with adjacent columns. The rows of the sums are aligned and
  // padded to 16 bytes. d may be in pinned memory.
  MatrixBatch sums;
  MatrixBatch d;
  // As in GemmArgs. The activation is none or ReLU.
  float alpha;
  float beta;
  const float* bias;
  Activation activation;
};

}  // namespace remul::server

#endif  // REMUL_SERVER_BACKEND_EMULATION_H_
