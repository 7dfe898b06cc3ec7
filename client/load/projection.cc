#include "client/load/projection.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/strings/str_format.h"

namespace remul::load {
namespace {

using Wide = std::complex<long double>;

// An 8-bit float with `kFraction` bits of fraction. It is only for the finite
// values that FillRandom makes, which have the same form in both types.
template <int kFraction>
class Fp8 {
 public:
  Fp8() = default;
  // Rounds toward zero.
  explicit Fp8(double value) {
    const int exponent = std::max(std::ilogb(value), kLeastExponent);
    const auto digits =
        static_cast<int>(std::ldexp(std::abs(value), kFraction - exponent));
    bits_ = (value < 0 ? 0x80 : 0) |
            (((exponent - kLeastExponent) << kFraction) + digits);
  }
  explicit operator double() const {
    const int steps = std::max(((bits_ & 0x7f) >> kFraction) - 1, 0);
    const double size = std::ldexp((bits_ & 0x7f) - (steps << kFraction),
                                   kLeastExponent + steps - kFraction);
    return (bits_ & 0x80) != 0 ? -size : size;
  }

 private:
  static constexpr int kLeastExponent = 2 - (64 >> kFraction);

  uint8_t bits_ = 0;
};

template <typename T>
constexpr bool kIsComplex = requires(T value) { value.imag(); };

// Calls `function` with a value of the C++ type for `dtype`.
template <typename Function>
auto WithType(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::kF16:
      return function(Eigen::half());
    case DType::kBF16:
      return function(Eigen::bfloat16());
    case DType::kF32:
      return function(0.0F);
    case DType::kC64:
      return function(std::complex<float>());
    case DType::kC128:
      return function(std::complex<double>());
    case DType::kI8:
      return function(int8_t{0});
    case DType::kI32:
      return function(int32_t{0});
    case DType::kI64:
      return function(int64_t{0});
    case DType::kF8E4M3:
      return function(Fp8<3>());
    case DType::kF8E5M2:
      return function(Fp8<2>());
    case DType::kF64:
      break;
  }
  return function(0.0);
}

// The largest errors of rounding a number to a type.
struct Rounding {
  double relative = 0;
  // For a float, that of a value too small for it, even if that is flushed.
  double absolute = 0;
};

Rounding RoundingTo(DType dtype) {
  // Sums of i32 are whole already, and those of i8 are not, since alpha is not.
  if (dtype == DType::kI32) return {};
  if (dtype == DType::kI8) return {.absolute = 0.5};
  const DType part = dtype == DType::kC64    ? DType::kF32
                     : dtype == DType::kC128 ? DType::kF64
                                             : dtype;
  return WithType(part, []<typename T>(T) {
    using Limits = std::numeric_limits<T>;
    if constexpr (Limits::is_specialized) {
      return Rounding{std::ldexp(1.0, -Limits::digits),
                      static_cast<double>(Limits::min())};
    } else {
      return Rounding{};
    }
  });
}

// The error of a sum of `k` products of `operands`, as a share of |a| |b|. Each
// addition gives up to 2 u |partial sum|, the 2 for hardware that truncates;
// with zero-mean data those sums are about |a| |b| / sqrt(k), which with a
// margin of 2 comes to 4 sqrt(k) u.
double SumError(DType operands, double k) {
  if (operands == DType::kI8) return 0;
  const bool wide = operands == DType::kF64 || operands == DType::kC128;
  const double error =
      4 * std::sqrt(k) * RoundingTo(wide ? DType::kF64 : DType::kF32).relative;
  // A complex product adds twice to each part. Tensor cores add short runs of
  // 8-bit floats with only some 14 bits.
  return IsComplex(operands) ? 2 * error
         : IsFp8(operands)   ? error + 0x1p-9 / std::sqrt(k)
                             : error;
}

// The dot product of a row of `matrix` with `vector`, and the row's 2-norm.
template <typename Vector>
std::pair<Wide, double> Project(const View& matrix, int64_t row,
                                const Vector& vector) {
  return WithType(matrix.dtype(), [&]<typename T>(T) {
    const T* values = matrix.data<T>() + row * vector.size();
    Wide dot = 0;
    double squares = 0;
    for (size_t i = 0; i < vector.size(); ++i) {
      if constexpr (kIsComplex<T>) {
        dot += Wide(values[i]) * vector[i];
        squares += std::norm(values[i]);
      } else {
        const auto value = static_cast<double>(values[i]);
        dot += static_cast<long double>(value) * vector[i];
        squares += value * value;
      }
    }
    return std::pair(dot, std::sqrt(squares));
  });
}

std::string ToString(Wide value) {
  return value.imag() == 0
             ? absl::StrFormat("%.9g", value.real())
             : absl::StrFormat("%.9g%+.9gi", value.real(), value.imag());
}

}  // namespace

void FillRandom(const MutableView& array, uint64_t seed) {
  std::mt19937_64 bits(seed);
  const auto uniform = [&bits] {
    return static_cast<double>(bits() >> 11) * 0x1p-52 - 1;
  };
  WithType(array.dtype(), [&]<typename T>(T) {
    std::generate_n(array.data<T>(), array.geometry().elements(), [&] {
      if constexpr (kIsComplex<T>) {
        return T(std::complex<double>{uniform(), uniform()});
      } else if constexpr (std::is_integral_v<T>) {
        return static_cast<T>(std::lround(127 * uniform()));
      } else {
        return static_cast<T>(uniform());
      }
    });
  });
}

double AlphaFor(DType operands, DType result, int64_t k) {
  if (operands != DType::kI8 || result == DType::kI32) return 1;
  // The results get a standard deviation of 8 to 16, an eighth of i8's range.
  const double deviation = 127.0 * 127 / 3 * std::sqrt(k);
  return std::ldexp(1.0, std::ilogb(16 / deviation));
}

bool AreClose(const View& a, const View& b) {
  if (a.geometry() != b.geometry()) return false;
  return WithType(a.dtype(), [&]<typename T>(T) {
    double largest = 0;
    double error = 0;
    if constexpr (!kIsComplex<T>) {
      for (int64_t i = 0; i < a.geometry().elements(); ++i) {
        const auto x = static_cast<double>(a.data<T>()[i]);
        const auto y = static_cast<double>(b.data<T>()[i]);
        if (std::isfinite(x) != std::isfinite(y)) return false;
        if (!std::isfinite(x)) continue;
        largest = std::max(largest, std::abs(y));
        error = std::max(error, std::abs(x - y));
      }
    }
    return error <= 0.05 * largest;
  });
}

Projection::Projection(const View& b, uint64_t seed)
    : x_(b.shape()[1]), bx_(b.shape()[0]) {
  std::mt19937_64 bits(seed);
  for (long double& sign : x_) sign = bits() % 2 == 0 ? 1 : -1;
  double squares = 0;
  for (int64_t row = 0; row < std::ssize(bx_); ++row) {
    const auto [dot, norm] = Project(b, row, x_);
    bx_[row] = dot;
    squares += norm * norm;
  }
  b_norm_ = std::sqrt(squares);
}

// Let e be the errors in one row of D. The signs of x are independent of them,
// so by Hoeffding's inequality |e . x| exceeds 8 |e| with a chance below 1e-13.
// An element's error has two parts: that of its sum, and that of rounding it.
absl::Status Projection::Check(const View& a, const View& d) const {
  const double alpha = AlphaFor(a.dtype(), d.dtype(), std::ssize(bx_));
  const double sums =
      SumError(a.dtype(), static_cast<double>(bx_.size())) * b_norm_;
  const Rounding rounding = RoundingTo(d.dtype());
  const double floor = rounding.absolute * std::sqrt(x_.size());
  const int64_t rows = d.geometry().elements() / std::ssize(x_);
  for (int64_t row = 0; row < rows; ++row) {
    const auto [product, a_norm] = Project(a, row, bx_);
    const auto [actual, d_norm] = Project(d, row, x_);
    const Wide expected = static_cast<long double>(alpha) * product;
    const double tolerance =
        8 * (rounding.relative * d_norm + floor + sums * a_norm);
    if (!std::isfinite(tolerance) || std::abs(actual - expected) > tolerance) {
      return absl::DataLossError(absl::StrFormat(
          "row %d of a result projects to %s, but should be within %.3g of %s",
          row, ToString(actual), tolerance, ToString(expected)));
    }
  }
  return absl::OkStatus();
}

}  // namespace remul::load
