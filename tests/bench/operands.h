// Random operands, and checks of what is computed from them.
#ifndef REMUL_TESTS_BENCH_OPERANDS_H_
#define REMUL_TESTS_BENCH_OPERANDS_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/bench/measure.h"

namespace remul::bench {

// The small product is bf16, 1 x kSmall times kSmall x kSmall.
inline constexpr int64_t kSmall = 4096;

struct Bf16 {
  Bf16() = default;
  explicit Bf16(double value)
      : bits(std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16) {}
  explicit operator double() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
  uint16_t bits = 0;
};

// Fills with values uniform in (-1, 1). They repeat with a prime period, which
// is quick and still makes every row different.
template <typename T>
void FillRandom(std::span<T> values, int seed) {
  const size_t period = std::min<size_t>(values.size(), 1'000'003);
  std::mt19937_64 engine(seed);
  std::uniform_real_distribution<double> uniform(-1, 1);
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
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto value = static_cast<double>(actual[i]);
    if (!(std::abs(value - expected[i]) <= tolerance)) {
      Fail(absl::StrFormat("wrong result: entry %d is %.17g, not %.17g +- %g",
                           i, value, expected[i], tolerance));
    }
  }
}

// Checks a product of square row-major matrices from FillRandom, by comparing
// D x with A (B x) for a random x.
template <typename T>
class Projection {
 public:
  Projection(std::span<const T> a, std::span<const T> b, int64_t n)
      : x_(RandomValues<double>(n, /*seed=*/3)),
        expected_(Times(a, Times(b, x_))) {}

  void Check(std::span<const T> d) const {
    // Entries of D x are about n / 5, and rounding errors add as a random walk.
    const auto n = static_cast<double>(x_.size());
    const double error = 4 * std::sqrt(n) * std::numeric_limits<T>::epsilon();
    RequireClose<double>(Times(d, x_), expected_, error * n / 5);
  }

 private:
  static std::vector<double> Times(std::span<const T> matrix,
                                   const std::vector<double>& x) {
    std::vector<double> y(x.size());
    for (size_t i = 0; i < y.size(); ++i) {
      y[i] = std::inner_product(x.begin(), x.end(), &matrix[i * x.size()], 0.0);
    }
    return y;
  }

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
