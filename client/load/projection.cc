#include "client/load/projection.h"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <utility>

#include "absl/strings/str_format.h"

namespace remul::load {
namespace {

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
    case DType::kF64:
      break;
  }
  return function(0.0);
}

// The largest relative error of rounding to `dtype`.
double Roundoff(DType dtype) {
  return WithType(dtype, []<typename T>(T) {
    return std::ldexp(1.0, -std::numeric_limits<T>::digits);
  });
}

// The absolute error of a value too small for `dtype`, even if it is flushed.
double Underflow(DType dtype) {
  return WithType(dtype, []<typename T>(T) {
    return static_cast<double>(std::numeric_limits<T>::min());
  });
}

// The dot product of a row of `matrix` with `vector`, and the row's 2-norm.
template <typename Vector>
std::pair<long double, double> Project(const View& matrix, int64_t row,
                                       const Vector& vector) {
  return WithType(matrix.dtype(), [&]<typename T>(T) {
    const T* values = matrix.data<T>() + row * vector.size();
    long double dot = 0;
    double squares = 0;
    for (size_t i = 0; i < vector.size(); ++i) {
      const auto value = static_cast<double>(values[i]);
      dot += static_cast<long double>(value) * vector[i];
      squares += value * value;
    }
    return std::pair(dot, std::sqrt(squares));
  });
}

}  // namespace

void FillRandom(const MutableView& array, uint64_t seed) {
  std::mt19937_64 bits(seed);
  WithType(array.dtype(), [&]<typename T>(T) {
    std::generate_n(array.data<T>(), array.geometry().elements(), [&] {
      return static_cast<T>(static_cast<double>(bits() >> 11) * 0x1p-52 - 1);
    });
  });
}

Projection::Projection(const View& b, uint64_t seed)
    : x_(b.shape()[1]), bx_(b.shape()[0]) {
  std::mt19937_64 bits(seed);
  for (double& sign : x_) sign = bits() % 2 == 0 ? 1 : -1;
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
// An element's error has two parts. Rounding the result gives u_out |d|. And
// each of k additions gives up to 2 u |partial sum|, the 2 for hardware that
// truncates; with zero-mean data those sums are about |a| |b| / sqrt(k), which
// with a margin of 2 comes to 4 sqrt(k) u |a| |b|.
absl::Status Projection::Check(const View& a, const View& d) const {
  const double accumulation =
      4 * std::sqrt(bx_.size()) * b_norm_ *
      Roundoff(a.dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
  const double underflow = Underflow(d.dtype()) * std::sqrt(x_.size());
  const int64_t rows = d.geometry().elements() / std::ssize(x_);
  for (int64_t row = 0; row < rows; ++row) {
    const auto [expected, a_norm] = Project(a, row, bx_);
    const auto [actual, d_norm] = Project(d, row, x_);
    const double tolerance =
        8 * (Roundoff(d.dtype()) * d_norm + underflow + accumulation * a_norm);
    if (!std::isfinite(tolerance) || std::abs(actual - expected) > tolerance) {
      return absl::DataLossError(absl::StrFormat(
          "row %d of a result projects to %.9g, but should be within %.3g of "
          "%.9g",
          row, actual, tolerance, expected));
    }
  }
  return absl::OkStatus();
}

}  // namespace remul::load
