// Random operands, and checks of what is computed from them.
#ifndef REMUL_TESTS_BENCH_OPERANDS_H_
#define REMUL_TESTS_BENCH_OPERANDS_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <span>
#include <type_traits>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/bench/measure.h"

namespace remul::bench {

// The small product is bf16, 1 x kSmall times kSmall x kSmall.
inline constexpr int64_t kSmall = 4096;

// A is m x k, and B is k x n or else held as its transpose. All is row-major.
struct Shape {
  int64_t m;
  int64_t n;
  int64_t k;
  bool b_transposed = false;
};

struct Bf16 {
  Bf16() = default;
  explicit Bf16(double value)
      : bits(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16) {}
  explicit operator double() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
  uint16_t bits = 0;
};

// Divided by 2^120, a finite e4m3 is an f32 with the same exponent and
// fraction.
struct E4m3 {
  E4m3() = default;
  explicit E4m3(double value) {
    const auto wide =
        std::bit_cast<uint32_t>(static_cast<float>(value * 0x1p-120));
    bits = (wide >> 24 & 0x80) | (wide >> 20 & 0x7f);
  }
  explicit operator double() const {
    return std::bit_cast<float>((bits & 0x80U) << 24 | (bits & 0x7fU) << 20) *
           0x1p120;
  }
  uint8_t bits = 0;
};

// Fills with values uniform in (-1, 1), or over the range of int8. They repeat
// with a prime period, which is quick and still makes every row different.
template <typename T>
void FillRandom(std::span<T> values, int seed) {
  const size_t period = std::min<size_t>(values.size(), 1'000'003);
  std::mt19937_64 engine(seed);
  constexpr double kRange = std::is_same_v<T, int8_t> ? 128 : 1;
  std::uniform_real_distribution<double> uniform(-kRange, kRange);
  for (T& value : values.first(period)) value = static_cast<T>(uniform(engine));
  for (size_t at = period; at < values.size(); at += period) {
    std::copy_n(values.data(), std::min(period, values.size() - at),
                &values[at]);
  }
}

template <typename T>
std::vector<T> RandomValues(int64_t count, int seed) {
  std::vector<T> values(count);
  FillRandom<T>(values, seed);
  return values;
}

template <typename T>
void RequireClose(std::span<const T> actual, std::span<const double> expected,
                  double tolerance) {
  if (actual.size() != expected.size()) Fail("wrong result: its size differs");
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto value = static_cast<double>(actual[i]);
    if (!(std::abs(value - expected[i]) <= tolerance)) {
      Fail(absl::StrFormat("wrong result: entry %d is %.17g, not %.17g +- %g",
                           i, value, expected[i], tolerance));
    }
  }
}

// Checks a product, of type D, of matrices from FillRandom, by comparing D x
// with A (B x) for a random x.
template <typename T, typename D = T>
class Projection {
 public:
  Projection(std::span<const T> a, std::span<const T> b, const Shape& shape)
      : shape_(shape),
        x_(RandomValues<double>(shape.n, /*seed=*/3)),
        expected_(Times(
            a, shape.b_transposed ? TransposedTimes(b, x_) : Times(b, x_))) {}

  void Check(std::span<const D> d) const {
    RequireClose<double>(Times(d, x_), expected_, Tolerance());
  }

 private:
  double Tolerance() const {
    // Integers are exact, so only this check's own sums are rounded.
    if (std::is_integral_v<D>) return 1e-4;
    // Entries of D x are about sqrt(n k) / 5, and rounding errors add as a
    // random walk.
    using Sum = std::conditional_t<std::is_same_v<D, double>, double, float>;
    const auto n = static_cast<double>(shape_.n);
    const auto k = static_cast<double>(shape_.k);
    const double sums = 4 * std::sqrt(k) * std::numeric_limits<Sum>::epsilon();
    const double result = std::is_same_v<D, Bf16> ? 0x1p-6 : 0;
    return (sums + result) * std::sqrt(n * k) / 5;
  }

  template <typename Element>
  static std::vector<double> Times(std::span<const Element> matrix,
                                   const std::vector<double>& x) {
    std::vector<double> y(matrix.size() / x.size());
    for (size_t i = 0; i < y.size(); ++i) {
      double sum = 0;
      for (size_t j = 0; j < x.size(); ++j) {
        sum += static_cast<double>(matrix[i * x.size() + j]) * x[j];
      }
      y[i] = sum;
    }
    return y;
  }

  static std::vector<double> TransposedTimes(std::span<const T> matrix,
                                             const std::vector<double>& x) {
    std::vector<double> y(matrix.size() / x.size());
    for (size_t j = 0; j < x.size(); ++j) {
      for (size_t i = 0; i < y.size(); ++i) {
        y[i] += static_cast<double>(matrix[j * y.size() + i]) * x[j];
      }
    }
    return y;
  }

  Shape shape_;
  std::vector<double> x_;
  std::vector<double> expected_;
};

// The small product x w, with its exact result.
class SmallProduct {
 public:
  SmallProduct() {
    for (int64_t k = 0; k < kSmall; ++k) {
      for (int64_t j = 0; j < kSmall; ++j) {
        expected_[j] += static_cast<double>(x_[k]) *
                        static_cast<double>(w_[k * kSmall + j]);
      }
    }
  }

  std::span<const Bf16> x() const { return x_; }
  std::span<const Bf16> w() const { return w_; }

  // Entries stay under 128, where rounding to bf16 is off by 0.25 at most.
  void Check(std::span<const Bf16> d) const { RequireClose(d, expected_, 0.3); }

 private:
  std::vector<Bf16> x_ = RandomValues<Bf16>(kSmall, /*seed=*/1);
  std::vector<Bf16> w_ = RandomValues<Bf16>(kSmall * kSmall, /*seed=*/2);
  std::vector<double> expected_ = std::vector<double>(kSmall);
};

}  // namespace remul::bench

#endif  // REMUL_TESTS_BENCH_OPERANDS_H_
